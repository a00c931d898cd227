"""Measurements that import PyTorch, and so run as processes of their own. Each writes its figures to --output."""

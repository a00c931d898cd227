raise ImportError("nerfstudio does not install pymeshlab on ARM processors, so only ns-export may need it")

"""Decides which views train and which are held out."""

from dataclasses import replace

from core_ns.capture.views import Split, View

TRAIN: frozenset[Split] = frozenset(["train"])
HELD_OUT: frozenset[Split] = frozenset(["val", "test"])
_SPLIT_PREFIXES = {"frame_train": TRAIN, "frame_eval": HELD_OUT}


def assign_splits(views: list[View], eval_interval: int, train_on_all: bool, is_ordered: bool = False) -> list[View]:
    """Keeps the capture's own split and order. With none, holds out every `eval_interval`-th view by name."""
    has_splits = any(view.splits for view in views)
    # ns-process-data --eval-data marks its split only in the names.
    prefixes = [view.image.name.rpartition("_")[0] for view in views]
    if not has_splits and set(prefixes) == _SPLIT_PREFIXES.keys():
        views = [replace(view, splits=_SPLIT_PREFIXES[prefix]) for view, prefix in zip(views, prefixes, strict=True)]
    elif not has_splits:
        by_name = views if is_ordered else sorted(views, key=lambda view: view.image.parts)
        views = [replace(view, splits=TRAIN if i % eval_interval else HELD_OUT) for i, view in enumerate(by_name)]
    elif not any("train" in view.splits for view in views):
        views = [replace(view, splits=view.splits or TRAIN) for view in views]
    if train_on_all:
        # An image may be listed in several splits.
        return [replace(view, splits=TRAIN) for view in {view.image: view for view in views}.values()]
    return [view for view in views if view.splits]


def select_split(views: list[View], split: str) -> tuple[list[View], bool]:
    """The views of `split`, and whether all are held out from training.

    The val and test splits stand in for each other. nerfstudio's commands fail on an empty split, so with neither
    the training views are returned.
    """
    training = [view for view in views if "train" in view.splits]
    if split != "train":
        for name in (split, "test", "val"):
            if chosen := [view for view in views if name in view.splits]:
                return chosen, {view.image for view in training}.isdisjoint(view.image for view in chosen)
    return training, False

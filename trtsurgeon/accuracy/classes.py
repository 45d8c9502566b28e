"""Which of the data's categories each of a model's classes is."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from trtsurgeon.accuracy.dataset import Category, Dataset
from trtsurgeon.errors import BadInput

_CURE = "Use the data that it was trained on, or correct the name."


def match_classes(
    dataset: Dataset, model: str, names: Sequence[str], numbers: Sequence[int] | None
) -> dict[int, int]:
    """From each of the model's class `numbers`, if it shows them, to a category's place."""
    if numbers is not None and len(names) > max(numbers):  # a background has a name too
        names = [names[number] for number in numbers]
    labelled = {label.category for sample in dataset.samples for label in sample.labels}
    categories = dataset.categories
    is_subset = len(categories) < len(names) and all(each.name for each in categories)
    if dataset.ids_are_classes and not is_subset:
        _check_order(dataset, model, names, numbers)
        return dict(zip(numbers or range(len(categories)), range(len(categories)), strict=False))
    if not names:
        return _by_id(dataset, model, numbers, labelled)
    places = zip(
        numbers or range(len(names)), _by_name(dataset, model, names, labelled), strict=False
    )
    return {number: place for number, place in places if place is not None}


def left_out(
    dataset: Dataset, model: str, names: Sequence[str], matched: Collection[int]
) -> list[str]:
    """A note, if the data has only some of the model's classes."""
    lacking = [name for number, name in enumerate(names) if number not in matched]
    if len(dataset.categories) >= len(names) or not lacking:
        return []
    return [
        f"{dataset.path} lacks {len(lacking)} of the classes of {model}, such as {lacking[0]!r}, "
        "so the mAP is that of the others."
    ]


def _is_named(category: Category, name: str) -> bool:
    """Tools differ on `Traffic light` and `traffic_light`."""
    in_model, in_data = (
        n.casefold().replace("_", " ").split() for n in (name, category.name or "")
    )
    return category.name is None or in_model == in_data


def _check_order(
    dataset: Dataset, model: str, names: Sequence[str], numbers: Sequence[int] | None
) -> None:
    categories, count = dataset.categories, None if numbers is None else len(numbers)
    for category, name in zip(categories, names, strict=False):
        if not _is_named(category, name):
            raise BadInput(
                f"{dataset.path}, {category.place}: Class {category.id} is {category.name!r}, and "
                f"in {model} it is {name!r}. {_CURE}"
            )
    if count is not None and count != len(categories):
        place = categories[min(count, len(categories) - 1)].place
        raise BadInput(
            f"{dataset.path}, {place}: The data has {len(categories)} classes, and {model} has "
            f"{count}. Use the data that it was trained on."
        )


def _by_name(
    dataset: Dataset, model: str, names: Sequence[str], labelled: set[int]
) -> list[int | None]:
    """None for a class that the data lacks. Roboflow adds a category with no labels, which may even
    share a name."""
    categories = dataset.categories
    free = sorted(range(len(categories)), key=lambda place: place not in labelled)
    places = []
    for name in names:
        places.append(next((place for place in free if _is_named(categories[place], name)), None))
        free = [place for place in free if place != places[-1]]
    if free and free[0] in labelled:
        category = categories[free[0]]
        raise BadInput(
            f"{dataset.path}, {category.place}: {model} has no class {category.name!r}. {_CURE}"
        )
    return places


def _by_id(
    dataset: Dataset, model: str, numbers: Sequence[int] | None, labelled: set[int]
) -> dict[int, int]:
    """On COCO, a YOLO has the 80 categories in order, and a DETR has 91 of which each is an id."""
    ids, count = [category.id for category in dataset.categories], len(numbers or ())
    places = range(len(ids))
    if count == len(ids) or (numbers is None and ids == list(places)):
        return dict(zip(numbers or places, places, strict=True))
    if numbers and numbers[-1] == ids[-1] and set(numbers) >= {ids[place] for place in labelled}:
        return dict(zip(ids, places, strict=True))
    if numbers and count == len(ids) - 1 and ids[0] == 0 and 0 not in labelled:
        return dict(zip(numbers, places[1:], strict=True))
    raise BadInput(
        f"{dataset.path}, categories: There are {len(ids)}, with ids from {ids[0]} to {ids[-1]}, "
        f"and {model} has {count or 'an unknown number of'} classes with no names. "
        "List one category for each class, also those with no labels, with ids in the same order."
    )

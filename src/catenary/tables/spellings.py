"""Which spellings of a label are one category, and which are several."""

import unicodedata

from catenary.tables.columns import Column


def merged_labels(column: Column) -> list[str]:
    """As `Column.labels`, with North, NORTH and north. all given their commonest spelling."""
    names = column.labels()
    keys = [_spelling_key(name) for name in names]
    if len(set(keys)) == len(set(names)):
        return names
    ranked = sorted(zip(column.counts.tolist(), names, keys, strict=True))
    commonest = {key: name for _, name, key in ranked}
    return [commonest[key] for key in keys]


def loosely(name: str) -> str:
    """A label without what people and programs change: case, a full stop, leading zeros."""
    if name.isdigit():
        return name.lstrip("0") or "0"
    return unicodedata.normalize("NFKC", name).casefold().removesuffix(".") or name


def _spelling_key(name: str) -> str:
    # Case is all that tells some codes apart, such as the genotypes Aa and AA, or AaBb and AABb.
    is_word = name.islower() or name.isupper() or name.istitle() or name == name.capitalize()
    return loosely(name) if is_word and sum(map(str.isalpha, name)) > 2 else name

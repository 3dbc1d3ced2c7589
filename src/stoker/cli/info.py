"""`stoker info`."""

import stoker
from stoker.cli.options import PLAIN, Data, Json, Opening
from stoker.cli.printing import show_json, show_rows, some_of
from stoker.core.survey import classes_of, fingerprint_of


def info(data: Data, /, *, as_json: Json = False, opening: Opening = PLAIN) -> None:
    """Show a dataset's format, size, classes, and the fields of a sample."""
    source = opening.open(data)
    classes = classes_of(source)
    with stoker.Loader(source, layout="NHWC", threads=0, shard=(0, 1)) as loader:
        fields = {name: {"dtype": str(spec.dtype), "shape": spec.shape[1:]} for name, spec in loader.spec.items()}
    if as_json:
        facts = {"format": source.format, "samples": len(source), "classes": classes, "fields": fields}
        show_json({**facts, "fingerprint": fingerprint_of(source)})
        return
    show_rows(
        [
            ("format", source.format),
            ("samples", f"{len(source):,}"),
            ("classes", f"{len(classes):,}: {some_of(classes)}" if classes else "none named"),
            *((f"field {name}", f"{field['dtype']} {field['shape'] or 'scalar'}") for name, field in fields.items()),
        ]
    )

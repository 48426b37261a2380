"""embed_text.py NAME TEXT-FILE C-FILE: defines the C string NAME as the file's text."""

import json
import sys
from pathlib import Path

name, source, output = sys.argv[1:]
lines = "\n".join(map(json.dumps, Path(source).read_text("ascii").splitlines(keepends=True)))
Path(output).write_text(f"extern const char {name}[];\nconst char {name}[] =\n{lines};\n")

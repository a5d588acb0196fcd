"""Print pyproject.toml's lowest declared versions, as constraints for pip."""

import re
from pathlib import Path

text = (Path(__file__).resolve().parent.parent / "pyproject.toml").read_text()
for name, version in dict(re.findall(r'"([\w-]+)>=([\d.]+)"', text.partition("[project]")[2])).items():
    print(f"{name}=={version}")

"""A format for lit that reports a test as unsupported if a tool that its commands name is absent."""

import re
import shutil
from pathlib import Path

import lit.formats
import lit.Test

COMMAND = re.compile(r"^# (?:RUN|DEFINE|REDEFINE):(.*)", re.MULTILINE)


def is_present(need, path):
    """A need is a file, or the name of a program on `path`."""
    if isinstance(need, Path):
        return need.exists()
    return shutil.which(need, path=path) is not None


class ShTestWithNeeds(lit.formats.ShTest):
    def __init__(self, absent):
        """`absent` maps the word by which a command uses a missing tool to that tool."""
        super().__init__(execute_external=False)
        self.absent = absent

    def execute(self, test, lit_config):
        text = Path(test.getSourcePath()).read_text(encoding="utf-8", errors="replace")
        commands = "\n".join(COMMAND.findall(text))

        for word, need in self.absent.items():
            # The case is ignored so that a heading of the manual counts too, as in `%manual run PAGE CMake`.
            if re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", commands, re.IGNORECASE):
                return lit.Test.Result(lit.Test.UNSUPPORTED, f"{need} is missing")
        return super().execute(test, lit_config)

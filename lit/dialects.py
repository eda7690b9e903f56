"""Runs the tests that use helpers.sh, whose RUN lines are not comments, in bash."""

import copy
import re
from pathlib import Path

import lit.formats


class EitherDialect(lit.formats.ShTest):
    def __init__(self, helpers):
        super().__init__(execute_external=False)
        self.bash = lit.formats.ShTest(execute_external=True, preamble_commands=[f"source {helpers} %t"])

    def execute(self, test, lit_config):
        if not re.search(r"^RUN:", Path(test.getSourcePath()).read_text(), re.MULTILINE):
            return super().execute(test, lit_config)
        test.config = copy.copy(test.config)
        test.config.substitutions = []
        return self.bash.execute(test, lit_config)

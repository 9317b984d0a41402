import subprocess
import sys

SCRIPT = """
import sys
from oceanload.load import rejects
assert "oceanload.load.rejects" not in sys.modules
assert rejects.DEFAULT_SHARE is sys.modules["oceanload.load.rejects"].DEFAULT_SHARE
try:
    from oceanload.load import misspelt
except ImportError:
    print("refused")
"""


def test_a_deferred_module_is_imported_on_first_use():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True) == "refused\n"

import base64
import contextlib
from html.parser import HTMLParser

from click.testing import CliRunner

from steadyhand.configs.rig import load_rig
from steadyhand.daemon.recording.hosting import record
from steadyhand.daemon.virtual import VirtualLab
from steadyhand.tools.cli import main
from steadyhand.tools.report.scoring import convert_score_to_dict, score_trials
from steadyhand.tools.report.trials import select_trials


def run_cli(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


class ReportPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = set()
        self.links = []
        self.texts = []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)

    def decode_embedded_files(self, media_type):
        return [
            base64.b64decode(link.partition(",")[2]) for link in self.links if link.startswith(f"data:{media_type};")
        ]


def score_recordings(*arguments, **options):
    return score_trials(select_trials(*arguments, **options))


def summarise_recordings(*arguments, **options):
    """Return the `parts` of `report --json`, without drawing anything."""
    return [convert_score_to_dict(score) for score in score_recordings(*arguments, **options)]


@contextlib.contextmanager
def record_lab(directory, rig_name, *settings):
    rig = load_rig(rig_name, ["recording.min_free_gb=0", *settings])
    with VirtualLab(rig) as virtual_lab, record(virtual_lab, directory):
        yield virtual_lab.client(), virtual_lab

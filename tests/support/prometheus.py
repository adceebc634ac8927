"""A real Prometheus with the shipped rules, which scrapes and evaluates often."""

import json
import shutil
import subprocess
import urllib.parse
import urllib.request
from contextlib import contextmanager, suppress

import yaml

from tests.support.commands import ROOT, free_port
from tests.support.needs import need

PANELS = json.loads((ROOT / "deploy" / "grafana" / "dashboards" / "streamnb.json").read_text())["panels"]


@contextmanager
def prometheus(directory, scrape_config):
    """Yields a function that answers a query, the dashboard's too, or gives None while Prometheus is starting."""
    program, port = need(shutil.which("prometheus"), "Prometheus"), free_port()
    settings = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "1s"},
        "rule_files": [str(ROOT / "deploy" / "prometheus" / "alerts.yml")],
        "scrape_configs": [scrape_config],
    }
    (directory / "prometheus.yml").write_text(yaml.safe_dump(settings))
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{port}"]

    def ask(query, route="query", **parameters):
        parameters["query"] = query.replace("$job", "streamnb").replace("$__rate_interval", "1m")
        address = f"http://127.0.0.1:{port}/api/v1/{route}?{urllib.parse.urlencode(parameters)}"
        with suppress(OSError), urllib.request.urlopen(address, timeout=30) as response:
            return [each for each in json.load(response)["data"]["result"] if "NaN" not in each.get("value", ())]

    with subprocess.Popen([program, *options], cwd=directory, stderr=subprocess.DEVNULL) as process:
        try:
            yield ask
        finally:
            process.kill()

"""The alerts, under promtool, and what the chart makes of them and of the dashboard."""

import json
import subprocess
from pathlib import Path

import yaml

from deploy.render import CHART, DEPLOY
from tests.support.chart import only, render
from tests.support.promtool import promtool

CASES = Path(__file__).with_name("alert-cases.yaml")
(GROUP,) = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"]
RULES = GROUP["rules"]


def test_the_alerts_fire_when_they_should_and_only_then():
    result = subprocess.run([promtool(), "test", "rules", CASES], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_has_a_case_that_fires_and_a_runbook():
    checks = (
        check for case in yaml.safe_load(CASES.read_text())["tests"] for check in case["alert_rule_test"]
    )
    assert {check["alertname"] for check in checks if "exp_alerts" in check} == {r["alert"] for r in RULES}
    manual = (DEPLOY.parent / "docs/metrics.md").read_text()
    for rule in RULES:
        assert rule["annotations"]["runbook"] == f"docs/metrics.md#{rule['alert'].lower()}"
        assert f"\n### {rule['alert']}\n" in manual


def test_the_chart_narrows_the_alerts_to_its_install_and_ships_the_dashboard_whole():
    values = {
        "prometheusRule": {"enabled": True, "alertLabels": {"team": "ml"}},
        "dashboard": {"enabled": True},
    }
    objects = render(values, namespace="ops")
    (group,) = only(objects, "PrometheusRule")["spec"]["groups"]
    for shipped, source in zip(group["rules"], RULES, strict=True):
        assert shipped["expr"].count('namespace="ops"') == source["expr"].count("{")
        assert shipped["labels"] == source["labels"] | {"namespace": "ops", "team": "ml"}
        assert shipped["annotations"] == source["annotations"]
    shipped = only(objects, "ConfigMap")["data"]["understudy.json"]
    assert json.loads(shipped) == json.loads((CHART / "files/dashboard.json").read_text())

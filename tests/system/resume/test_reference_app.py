import json

import pytest

from support.scripts import NO_COLLECTOR
from support.tasks import copy_reference_app


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return copy_reference_app(tmp_path_factory.mktemp("reference") / "app", NO_COLLECTOR)


def run(workshop, app, config, **inputs):
    path = workshop.folder / "config.json"
    path.write_text(json.dumps(config))
    task = workshop.task_of(app, inputs={"config.json": path, **inputs})
    return task, task.run(ncpus=2)


def test_it_learns_and_goes_on_from_given_weights(workshop, app):
    first, _ = run(workshop, app, {"total_steps": 20_000})
    curve = json.loads(first.output("result.json"))["curve"]
    assert curve[-1][1] > 2 * curve[0][1]
    weights = {"initial.safetensors": first.slot.outputs()["model.safetensors"]}
    second, _ = run(workshop, app, {"total_steps": 4096}, **weights)
    assert json.loads(second.output("result.json"))["mean_return"] > 2 * curve[3][1]


@pytest.mark.parametrize(
    "config", [{"gama": 0.9}, {"gamma": 2}, {"total_steps": "many"}, {"env_id": "Nope-v0"}]
)
def test_a_bad_config_is_bad_input_and_names_the_key(workshop, app, config):
    _, found = run(workshop, app, config)
    assert found.exit_code == 213
    assert next(iter(config)) in found.detail

import pytest

from tests.support.cli import stateward


@pytest.fixture(autouse=True)
def usage(folder):
    (folder / "usage.csv").write_text("time,load\n2030-01-01 11:00,100\n2030-01-01 12:00,180\n")


def run(*settings):
    return stateward("run", "provisioner", "usage.csv", *(f"--set={setting}" for setting in settings))


def test_a_file_of_usage_adds_servers_in_the_first_region_named(cloud):
    result = run(f"api={cloud.url}", "boot=0.1", "regions=us:0.2, eu:0.1")
    assert (result.code, len(cloud.servers["eu"]), len(cloud.servers["us"])) == (0, 0, 3), result.err
    assert "0 running, 3 wanted, since a load of 200 is expected" in result.out


def test_the_policy_comes_from_the_settings(cloud):
    result = run(f"api={cloud.url}", "boot=0.1", "min_servers=5", "cost_cap=0.4")
    assert "5 wanted" in result.out and "fewer than are wanted" in result.out
    assert len(cloud.servers["eu"]) == 4


@pytest.mark.parametrize(
    ("settings", "fix"),
    [([], "--set api="), (["regions=eu"], "hourly price"), (["boot=0"], "boot is a number")],
)
def test_a_missing_or_wrong_setting_is_refused_with_its_fix(settings, fix):
    result = run(*settings)
    assert result.code == 2 and fix in result.err

import json

from evenhand.registry import METHODS, method_class


def test_every_method_is_listed_without_importing_torch(python):
    code = "import sys; from evenhand.cli.commands.methods import methods; methods(); assert 'torch' not in sys.modules"
    printed = " ".join(python(code).split())
    for name in METHODS:
        method = method_class(name)
        assert f"{name} {method.purpose} {method.source}".replace(" ", "") in printed.replace(" ", "")


def test_one_method_with_its_settings(cli):
    done = cli("methods", "P-MMF")
    assert "Needs all users at once; does not export" in done.out
    assert "horizon 256 whole number ≥ 1" in " ".join(done.out.split())
    target = json.loads(cli("methods", "p-mmf", "--json").out)["p-mmf"]["settings"]["target"]
    assert (target["default"], target["values"]) == ("interactions", "interactions, catalogue")


def test_an_unknown_name_is_answered_with_the_known_ones(cli):
    done = cli("methods", "fax")
    assert (done.status, "dpp" in done.err) == (2, True)

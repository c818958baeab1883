"""A login or a header from the environment reaches only the server that it is for."""

import pytest
from monitoring import eventually, running, sources
from serving import served

import cbr

FILES = dict.fromkeys(["/a.csv", "/b.csv"], b"case,activity,time\n")
SECRETS = {"LOGIN": "me:s3cret", "HEADER": "Authorization: Bearer s3cret"}


def poll(base, *follow):
    with running(base, follow=follow) as client:
        eventually(lambda: all(source["polled"] for source in sources(client).values()))


def logins(site):
    return {bool(headers["Authorization"]) for headers in site.asked}


@pytest.mark.parametrize("kind", SECRETS)
def test_several_servers_need_a_variable_for_each_source(desk, monkeypatch, kind):
    with served(FILES) as first, served(FILES) as second:
        follow = f"north={first.url}/a.csv", f"south={second.url}/b.csv"
        monkeypatch.setenv(f"CBR_FOLLOW_{kind}", SECRETS[kind])
        monkeypatch.setenv(f"CBR_FOLLOW_NORTH_{kind}", SECRETS[kind])
        with pytest.raises(cbr.InputError, match=f"CBR_FOLLOW_SOUTH_{kind}") as refusal:
            poll(desk, *follow)
        assert "s3cret" not in str(refusal.value) and not first.asked + second.asked
        monkeypatch.delenv(f"CBR_FOLLOW_{kind}")
        poll(desk, *follow)
    assert (logins(first), logins(second)) == ({True}, {False})


@pytest.mark.parametrize("kind", SECRETS)
def test_the_general_variable_serves_one_server(desk, monkeypatch, tmp_path, kind):
    monkeypatch.setenv(f"CBR_FOLLOW_{kind}", SECRETS[kind])
    with served(FILES) as site, served(FILES) as other:
        site.moved["/b.csv"] = f"{other.url}/b.csv"
        poll(desk, f"{site.url}/a.csv", f"{site.url}/b.csv", str(tmp_path / "local.csv"))
    assert (logins(site), logins(other)) == ({True}, {False})


def test_two_names_that_spell_one_variable_are_refused(desk, monkeypatch):
    monkeypatch.setenv("CBR_FOLLOW_A_B_LOGIN", SECRETS["LOGIN"])
    with served(FILES) as first, served(FILES) as second:
        follow = f"a-b={first.url}/a.csv", f"a_b={second.url}/b.csv"
        with pytest.raises(cbr.InputError, match="rename one"):
            poll(desk, *follow)

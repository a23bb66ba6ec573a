from benchmarks.bodies import load
from benchmarks.real_pages import crawl_days


def test_three_real_days_give_a_history_whose_bodies_read_back(project, shared_data):
    found = crawl_days(project, load(shared_data / "pages" / "dating-60d.tar.xz")[:3])

    assert found["runs"] == {"complete": 3}
    assert found["bodies that read back wrong"] == 0
    assert 0.9 * found["pages"] < found["versions"]["new"] <= found["pages"]
    # Most pages have new bytes every day, and few have new words.
    assert 0 < found["versions"]["changed"] < (found["bodies"] - found["pages"]) / 2

"""Nothing is lost, doubled or mixed, whenever the service dies."""

# ruff: noqa: B023  (each lambda is called within its own round of the loop)

import random
import time
from pathlib import Path

from support.patients import blood
from support.rig import Service, StoreScp, until

KILLS = {"receiving": 8, "processing": 4, "sending": 8}
INSTANCES = 3 * 61


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_twenty_kills_an_absent_archive_and_three_interleaved_studies(network, new_study, tmp_path):
    print("Seed", seed := random.randrange(2**32))
    rng = random.Random(seed)
    first = new_study("A")
    studies = {first: 1.0, new_study("B", uid=first.uid, uptake=1.3): 0.8, new_study("C", uptake=0.7): 1.2}
    archive = StoreScp(network, tmp_path / "archive")
    service = Service(network, tmp_path, archive.address, "--expected-passes", 5)
    for study, plasma in studies.items():
        service.hand_in(study, "blood.csv", blood(plasma))

    def kill_at(count, goal):
        until(lambda: count() >= goal, pause_s=0.001)
        time.sleep(rng.uniform(0, 0.003))
        service.kill()

    # Like a scanner, the senders never repeat an image that was acknowledged.
    left = {study: rng.sample(study.paths, len(study.paths)) for study in studies}
    for _ in range(KILLS["receiving"]):
        senders = {study: service.sending(paths[:3]) for study, paths in left.items()}
        kill_at(lambda: sum(one.responses() for one in senders.values()), rng.randint(1, 4))
        for study, sender in senders.items():
            acknowledged = sender.acknowledged()
            left[study] = [path for path in left[study] if path not in acknowledged]
        service.start()
    for study, sender in {study: service.sending(paths) for study, paths in left.items()}.items():
        assert sender.acknowledged() == set(left[study])

    # One kill falls while a job starts, and the others while each study's job writes.
    for finished in range(-1, KILLS["processing"] - 1):
        until(lambda: sum(len(row["outcomes"]) for row in service.status()) >= finished)
        job = service.job()
        if finished < 0:
            time.sleep(rng.uniform(0, 1))
        else:
            goal = rng.randint(1, 55)
            until(lambda: written(service) >= goal, pause_s=0.005)
        service.kill()
        until(lambda: not is_alive(job), 10)
        service.start()

    for study in studies:
        until(lambda: "cannot be reached" in str(service.wait(study, "sending", 1)["outcomes"]))
    service.kill()
    archive.start()
    for _ in range(KILLS["sending"]):
        goal = min(len(archive.paths()) + rng.randint(1, 12), INSTANCES)
        service.start(wait=False)
        kill_at(lambda: len(archive.paths()), goal)
    service.start()
    for study in studies:
        service.wait(study, "delivered", 1)

    instances = archive.instances()
    for study, plasma in studies.items():
        study.check(instances, plasma=plasma)
    assert len(instances) == INSTANCES
    assert len(archive.paths()) <= len(instances) + KILLS["sending"], "Only an image in flight is sent again."


def written(service):
    try:
        return sum(1 for _ in (service.spool / "work").rglob("*.dcm"))
    except FileNotFoundError:
        return 0

"""`doctor` beside `swarm status`, on eight lab hosts with no cards, so no vendor tool counts."""

from benchmarks.harness import at_most, lab_cluster, medians, seconds


def measure():
    with lab_cluster(8) as glmctl:
        glmctl.up()
        doctor, status = medians(
            5, lambda: seconds(glmctl, "doctor"), lambda: seconds(glmctl, "swarm", "status")
        )
    yield at_most(3, "doctor over swarm status, 8 hosts", doctor, status)

"""`swarm up` and `swarm down`, as lists of phases and what each waits for."""

from provision.cluster.change import Phase
from provision.cluster.phases import (
    containers,
    image,
    members,
    network,
    roles,
    supervisor,
    swarm,
    teardown,
)

MakeImage = Phase(image.plan_making)
SendImage = Phase(image.plan_sending, after_all=(MakeImage,))
CheckImage = Phase(image.plan_check, after_all=(MakeImage,), after_own=(SendImage,))
_IMAGE = (MakeImage, CheckImage)
PinImage = Phase(image.plan_pins, after_all=_IMAGE, after_own=(SendImage,))

# What works is taken away only when its replacement is on the host.
DropSupervisor = Phase(supervisor.plan_removal, after_all=(*_IMAGE, SendImage))

LeaveDeadSwarm = Phase(members.plan_stranded, one_at_a_time=True)
FoundSwarm = Phase(swarm.plan_founding, after_all=(LeaveDeadSwarm,))
TuneSwarm = Phase(swarm.plan_heartbeat, after_all=(FoundSwarm,))
_FOUNDED = (LeaveDeadSwarm, FoundSwarm, TuneSwarm)
JoinWorkers = Phase(members.plan_workers, after_all=_FOUNDED)
JoinManagers = Phase(members.plan_managers, after_all=_FOUNDED, one_at_a_time=True)
_JOINED = (*_FOUNDED, JoinWorkers, JoinManagers)
NoteMembers = Phase(members.plan_notes, after_all=_FOUNDED, after_own=_JOINED)
SetRoles = Phase(
    roles.plan_roles, after_all=(*_JOINED, NoteMembers, DropSupervisor), one_at_a_time=True
)
RetireHosts = Phase(teardown.plan_departures, after_all=(*_JOINED, SetRoles))
ForgetHosts = Phase(teardown.plan_forgetting, after_all=(*_JOINED, SetRoles, RetireHosts))
# When no departing manager can read them, and before any key: new keys then imply new tokens.
RotateTokens = Phase(swarm.plan_tokens, after_all=(*_JOINED, SetRoles, RetireHosts, ForgetHosts))
_RESHAPED = (*_FOUNDED, SetRoles, RetireHosts, ForgetHosts, RotateTokens)

# Only now, since departing hosts are known from the roster, which is read through a container.
DropContainers = Phase(
    containers.plan_removals, after_all=(*_IMAGE, *_RESHAPED), after_own=(SendImage,)
)
CreateNetwork = Phase(
    network.plan_network, after_all=(*_RESHAPED, DropSupervisor, DropContainers), after_own=_JOINED
)
StartContainers = Phase(
    containers.plan_containers,
    after_all=(*_IMAGE, *_RESHAPED, DropSupervisor, CreateNetwork),
    after_own=(*_JOINED, SendImage, DropContainers),
)
StartSupervisor = Phase(
    supervisor.plan_supervisor,
    after_all=(*_JOINED, *_RESHAPED, PinImage, DropSupervisor, CreateNetwork, StartContainers),
)

SYNC = (MakeImage, SendImage)
UP = (
    *(*SYNC, CheckImage, PinImage),
    *(*_JOINED, NoteMembers, DropSupervisor, SetRoles, RetireHosts, ForgetHosts),
    *(RotateTokens, DropContainers, CreateNetwork, StartContainers, StartSupervisor),
)

StopSupervisor = Phase(teardown.plan_supervisor)
EndSupervisor = Phase(teardown.plan_supervisors_container, after_all=(StopSupervisor,))
RemoveContainers = Phase(teardown.plan_containers)
_EMPTIED = (StopSupervisor, EndSupervisor, RemoveContainers)
RemoveNetworks = Phase(teardown.plan_networks, after_all=_EMPTIED)
FollowersLeave = Phase(teardown.plan_followers, after_all=_EMPTIED)
LeaderLeaves = Phase(teardown.plan_leader, after_all=(*_EMPTIED, FollowersLeave))
RemoveTraces = Phase(
    teardown.plan_traces, after_all=_EMPTIED, after_own=(FollowersLeave, LeaderLeaves)
)

DOWN = (*_EMPTIED, RemoveNetworks, FollowersLeave, LeaderLeaves, RemoveTraces)

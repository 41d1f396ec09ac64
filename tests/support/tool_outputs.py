"""The layouts are the tools' own; the values are made up."""

NVLINK_STATUS = """\
GPU 0: NVIDIA A100-SXM4-80GB (UUID: GPU-aa)
\t Link 0: 25 GB/s
\t Link 1: 25 GB/s
GPU 5: NVIDIA A100-SXM4-80GB (UUID: GPU-bb)
\t Link 0: 25 GB/s
\t Link 11: <inactive>
"""
NVLINK_CAPABILITIES = """\
GPU 0: NVIDIA A100-SXM4-80GB (UUID: GPU-aa)
\t Link 0, P2P is supported: true
\t Link 0, Link is supported: false
\t Link 1, P2P is supported: true
"""
IBSTAT = """\
CA 'mlx5_2'
\tNumber of ports: 2
\tPort 1:
\t\tState: Active
\t\tPhysical state: LinkUp
\t\tRate: 200
\t\tPort GUID: 0x01
\t\tLink layer: InfiniBand
\tPort 2:
\t\tState: Initializing
\t\tRate: 2.5
\t\tLink layer: InfiniBand
"""
IBSTATUS = """\
Infiniband device 'mlx4_0' port 2 status:
\tstate:\t\t 4: ACTIVE
\tphys state:\t 5: LinkUp
\trate:\t\t 56 Gb/sec (4X FDR)
\tlink_layer:\t IB
"""
DEVINFO = """\
hca_id:\trocep9s0
\ttransport:\t\t\tInfiniBand (0)
\t\tport:\t1
\t\t\tstate:\t\t\tPORT_ACTIVE (4)
\t\t\tlink_layer:\t\tEthernet
\t\t\tGID[  1]:\t\tfe80::1, RoCE v2
\t\t\tGID[  4]:\t\t0000:0000:0000:0000:0000:ffff:0a00:0007, RoCE v1
\t\t\tGID[  5]:\t\t::ffff:10.0.0.7, RoCE v2
"""
NETDEVS = """\
mlx5_bond_0 port 1 ==> bond0 (Up)
mlx5_3 port 1 ==> eth13 (Down)
0000:5e:00.0 mlx5_4 (MT4123 - MCX6) ConnectX-6 fw 20.31.1014 port 1 (ACTIVE) ==> ib4 (Down)
"""
GIDS = """\
DEV\tPORT\tINDEX\tGID\t\t\t\t\tIPv4  \t\tVER\tDEV
mlx5_6\t1\t1\tfe80:0000:0000:0000:0000:0000:0000:0001\t\t\tv2\teth6
mlx5_6\t1\t10\t0000:0000:0000:0000:0000:ffff:0a00:0007\t10.0.0.7  \tv1\teth6
mlx5_6\t1\t11\t0000:0000:0000:0000:0000:ffff:0a00:0007\t10.0.0.7  \tv2\teth6
mlx5_7\t1\t0\tfe80:0000:0000:0000:0000:0000:0000:0002\t\t\tv1\t
"""
RDMA_LINK = """\
link mlx5_8/1 state ACTIVE physical_state LINK_UP netdev eth18
link mlx5_9/1 subnet_prefix fe80:0000:0000:0000 lid 3 sm_lid 1 lmc 0 state DOWN physical_state POLLING
"""  # noqa: E501
NCCL_TESTS = """\
#  Rank  0 Group  0 Pid     41 on      gpu07 device  0 [0x07] NVIDIA A100-SXM4-80GB
#    size    count   type  redop  root    time  algbw  busbw #wrong    time  algbw  busbw #wrong
     1024      256  float    sum    -1   20.48   0.05   0.09      0   17.07   0.06   0.11      0
 80000000 20000000  float    sum    -1    1000  80.00 140.00      0   990.1  80.80 141.40      0
# Out of bounds values : 0 OK
# Avg bus bandwidth    : 70.4
"""
P2P = """\
P2P Connectivity Matrix
     D\\D     0     1
     0\t     1     1
     1\t     1     1
Unidirectional P2P=Disabled Bandwidth Matrix (GB/s)
   D\\D     0      1
     0 701.11  11.12
     1  11.13 701.14
Unidirectional P2P=Enabled Bandwidth (P2P Writes) Matrix (GB/s)
   D\\D     0      1
     0 702.21  48.22
     1  48.23 702.24
Bidirectional P2P=Enabled Bandwidth Matrix (GB/s)
   D\\D     0      1
     0 703.31  96.32
     1  96.33 703.34
P2P=Enabled Latency (P2P Writes) Matrix (us)
   GPU     0      1
     0   1.41   2.42
     1   2.43   1.44

   CPU     0      1
     0   3.51   4.52
     1   4.53   3.54
"""
PCIE_CSV = """\
index, name, pcie.link.gen.current, pcie.link.gen.max, pcie.link.width.current, pcie.link.width.max
4, Tesla T4, 1, 3, 16, 16
"""
TOPOLOGY = """\
\tGPU0\tGPU1\tCPU Affinity
GPU0\t X \tNV4\t0-7
GPU1\tNV4\t X \t0-7
"""

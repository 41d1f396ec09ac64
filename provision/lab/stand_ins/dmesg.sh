#!/bin/sh
# Stands in for dmesg: the kernel is the machine's, and knows nothing of these cards.
echo '[    0.000000] SIMULATED by the glmctl lab: this log holds only injected faults.'
grep -os 'xid=[0-9]*' "${LAB_ROOT:-}/opt/lab-cards/faults" |
    sed 's/xid=\(.*\)/[    1.000000] NVRM: Xid (PCI:0000:10:00): \1, pid=4000, simulated/'

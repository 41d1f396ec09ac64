#!/bin/sh
# Stands in for Huawei's npu-smi, for the devices in sight.
[ "$*" = info ] || { echo "SIMULATED npu-smi: it takes only \`info\`." >&2; exit 2; }
rule='+===========================+===============+====================================================+'
cat <<END
+------------------------------------------------------------------------------------------------+
| npu-smi 24.1.0.3                 Version: 24.1.0.3                                             |
+---------------------------+---------------+----------------------------------------------------+
| NPU   Name                | Health        | Power(W)    Temp(C)           Hugepages-Usage(page)|
| Chip                      | Bus-Id        | AICore(%)   Memory-Usage(MB)  HBM-Usage(MB)        |
$rule
END
for chip in $(ls /dev | sed -n 's/^davinci\([0-9]\)/\1/p' | sort -n); do
    printf '| %-5d 910B2               | OK            | 90.0        %-17d 0    / 0             |\n' "$chip" $((30 + chip))
    printf '| 0                         | 0000:%02X:00.0  | 0           0    / 0          0    / 65536         |\n' $((16 + chip))
    echo "$rule"
done
echo "SIMULATED by the glmctl lab: these cards are not real."

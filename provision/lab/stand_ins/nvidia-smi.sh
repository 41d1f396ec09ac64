#!/bin/sh
# Stands in for nvidia-smi, for the devices in sight: the table, and --query-gpu.
set -f
notice='SIMULATED by the glmctl lab: these cards are not real.'
minors=$(ls /dev | sed -n 's/^nvidia\([0-9]\)/\1/p' | sort -n)
index=0

table() {
    rule='+-------------------------------+----------------------+----------------------+'
    cat <<END
+-----------------------------------------------------------------------------+
| NVIDIA-SMI 470.57.02    Driver Version: 470.57.02    CUDA Version: 11.4     |
|-------------------------------+----------------------+----------------------+
| GPU  Name        Persistence-M| Bus-Id        Disp.A | Volatile Uncorr. ECC |
| Fan  Temp  Perf  Pwr:Usage/Cap|         Memory-Usage | GPU-Util  Compute M. |
|===============================+======================+======================|
END
    for minor in $minors; do
        printf '| %3d  Tesla V100-PCIE...  On   | 00000000:%02X:00.0 Off |                    0 |\n' $index $((16 + minor))
        printf '| N/A   %dC    P0    90W / 250W |      0MiB / 32510MiB |      0%%      Default |\n' $((30 + minor))
        echo "$rule"
        index=$((index + 1))
    done
    echo "$notice"
}

describe() {
    unit=
    case $1 in
    index) value=$index ;;
    name | gpu_name) value='Tesla V100-PCIE-32GB' ;;
    driver_version) value=470.57.02 ;;
    memory.total) value=32510 unit=MiB ;;
    memory.used) value=0 unit=MiB ;;
    temperature.gpu) value=$((30 + ${minor:-0})) ;;
    power.draw) value=90.00 unit=W ;;
    utilization.gpu) value=0 unit=% ;;
    *) value='[N/A]' ;;
    esac
}

csv() {
    row=
    for column in $columns; do describe "$column"; row="$row, $column${unit:+ [$unit]}"; done
    case $format in *noheader*) ;; *) echo "${row#, }" ;; esac
    for minor in $minors; do
        row=
        for column in $columns; do
            describe "$column"
            case $format in *nounits*) unit= ;; esac
            row="$row, $value${unit:+ $unit}"
        done
        echo "${row#, }"
        index=$((index + 1))
    done
    echo "$notice" >&2
}

columns= format=
for option; do
    case $option in
    --query-gpu=*) columns=$(echo "${option#*=}" | tr , ' ') ;;
    --format=*) format=$option ;;
    *) echo "SIMULATED nvidia-smi: it does not take $option." >&2; exit 2 ;;
    esac
done
if [ "$columns" ]; then csv; else table; fi

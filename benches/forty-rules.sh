#!/bin/bash
# Prints `ideal` with 40 rules for sends and receives, at every point, whose sizes, flags or facts
# the traffic of examples/throughput.rs never has.
conditions=('size = ">NUMBERK"' 'flags = "FENCE"' 'is = "self"' 'flags = "MSG"' 'is = "selective"')
effects=('refuse = "FI_EIO"' 'drop = "entry"' 'hold = "until-matched"' 'edit = { len = 0 }')
printf 'format = 1\nname = "forty-rules"\nextends = "ideal"\n'
for number in $(seq 40); do
    printf '[[rule]]\nname = "rule-%d"\nwhen = { %s }\nthen = { %s }\n' \
        "$number" "${conditions[number % 5]/NUMBER/$number}" "${effects[number % 4]}"
done

#!/usr/bin/env bash
# tools/make_orders.sh [COUNT]: prints conversations as JSON Lines, in which an order at a café is answered by its record.
# They are made from templates, and are the same on every machine.
set -euo pipefail

openings=("I'd like" "Can I get" "Please bring" "We'll have" "Make it")
counts=(two three four five six seven eight nine)
sizes=(small medium large)
items=(coffee tea lemonade cocoa milkshake espresso smoothie cider)
places=("to go" "to take away" "for here" "at the table")

state=1
# draw N: sets `drawn` to a number below N.
draw() { state=$(((state * 1103515245 + 12345) % 2147483648)) drawn=$((state / 65536 % $1)); }

for ((line = 0; line < ${1:-400}; ++line)); do
  draw ${#openings[@]} && opening=${openings[drawn]}
  draw ${#counts[@]} && count=$drawn
  draw ${#sizes[@]} && size=${sizes[drawn]}
  draw ${#items[@]} && item=${items[drawn]}
  draw ${#places[@]} && takeaway=$( ((drawn < 2)) && echo true || echo false)
  printf '{"messages": [{"role": "user", "content": "%s"}, {"role": "assistant", "content": "%s"}]}\n' \
    "$opening ${counts[count]} $size ${item}s ${places[drawn]}." \
    '{\"item\": \"'"$item"'\", \"size\": \"'"$size"'\", \"count\": '$((count + 2))', \"takeaway\": '"$takeaway}"
done | awk '!seen[$0]++'

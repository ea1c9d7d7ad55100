#!/bin/bash
# From files that land to scores over HTTP, with a shard and the server killed on the way.

set -eu
trap 'kill $(jobs -p); wait' EXIT
url=http://127.0.0.1:${PORT:=8000}/v2/models/model

land() {  # Writes a file in which the ad $2 is clicked and $3 is not, and waits until it is saved.
  { echo clicked,ad; for _ in {1..20000}; do echo "1,$2"; echo "0,$3"; done; } > "clicks/$1"
  until tensorkeep status --job-dir run 2>&1 | grep -q "saved .*$1"; do sleep 0.2; done
}
serve() {
  tensorkeep serve --job-dir run --follow --http-port "$PORT" &
  server=$!
  until curl -fs -o /dev/null "$url/ready"; do sleep 0.2; done
}
score() {
  curl -fs -w '\n' "$url/infer" \
    -d '{"inputs": [{"name": "ad", "datatype": "BYTES", "shape": [1], "data": ["boots"]}]}'
}

mkdir clicks
tensorkeep train --job-dir run --data clicks --follow --lr 1 &
land summer.csv sandals boots
serve
score  # Nobody wants boots.

kill -9 "$server" "$(tensorkeep status --job-dir run | awk '$1 == "ps-0" { print $3; exit }')"
land winter.csv boots sandals
serve
score  # Now they do.

#!/usr/bin/env bash
# Installs from a git URL and from the packaged crate, and runs each binary outside the checkout.
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# Unoptimised, and in the project's own target folder, so that only the crate itself is rebuilt.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$project/target}

cd "$project"
cargo package --locked --no-verify --allow-dirty
cargo install --locked --debug --root "$scratch/from-git" --git "file://$project" --rev "$(git rev-parse HEAD)" quotabench

cd "$scratch"
tar -xzf "$CARGO_TARGET_DIR"/package/quotabench-*.crate
cargo install --locked --debug --root from-crate --path quotabench-*/

for root in from-git from-crate; do
    "$root/bin/quotabench" run partner-burst --out "$root/report"
    test -s "$root/report/report.html"
done

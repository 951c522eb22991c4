#!/bin/sh
# A read, a write and a read with `curl --retry`, at the URL in the first argument or else API_URL.
set -e
url=${1:-$API_URL}

call() {
  path=$1 body=$2
  shift 2
  curl --silent --show-error --fail --retry 4 --header "Authorization: Bearer $API_KEY" --data "$body" "$@" "$url$path"
}

call /contacts.list '{"page":1}'
call /contacts.create '{"name":"Ada"}' --header "Idempotency-Key: create-$$"
call /contacts.list '{"page":2}'

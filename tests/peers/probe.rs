//! `probe` against real limiters that send no rate-limit headers.

use serde_json::{Value, json};

use crate::daemon::{Daemon, free_port};
use crate::support::Home;

/// The best fit's limits, with only the fields that identify them, and the refusal's status.
fn probe(home: &Home, port: u16) -> Value {
    let args = format!("probe http://127.0.0.1:{port}/op --key-env API_KEY --max-time 40s --yes --json");
    let fit = home.run(&args).exits(0).json()["fit"].take();
    let brief = |limit: &Value| json!([limit["algorithm"], limit["rate"], limit["burst"], limit["counts_refused"]]);
    json!([fit["best"]["limits"].as_array().unwrap().iter().map(brief).collect::<Vec<_>>(), fit["status"]])
}

#[test]
fn nginx_holding_requests_and_refusing_with_503_is_found() {
    let (home, port) = (Home::new(), free_port());
    let temp_paths =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {kind};"));
    let config = format!(
        "daemon off; master_process off; pid pid; events {{}}
         http {{ {} access_log off; limit_req_zone $http_authorization zone=five:1m rate=5r/s;
           server {{ listen 127.0.0.1:{port};
             location / {{ limit_req zone=five burst=7; try_files /none @ok; }}
             location @ok {{ return 200 '{{}}'; }} }} }}",
        temp_paths.concat()
    );
    home.write("nginx.conf", config);
    let _nginx = Daemon::start(&home.path(""), "nginx -p ./ -c nginx.conf -e error.log", Some(port));
    assert_eq!(probe(&home, port), json!([[["token-bucket", "5/s", 8, false]], 503]));
}

#[test]
fn haproxys_counter_that_counts_refusals_is_found() {
    let (home, port) = (Home::new(), free_port());
    let config = format!(
        "frontend api
           mode http
           timeout client 60s
           bind 127.0.0.1:{port}
           stick-table type string size 1k expire 5m store http_req_rate(2s)
           http-request track-sc0 req.hdr(authorization)
           http-request deny deny_status 429 if {{ sc_http_req_rate(0) gt 15 }}
           http-request return status 200\n"
    );
    home.write("haproxy.cfg", config);
    let _haproxy = Daemon::start(&home.path(""), "haproxy -db -f haproxy.cfg", Some(port));
    assert_eq!(probe(&home, port), json!([[["sliding-counter", "15/2s", null, true]], 429]));
}

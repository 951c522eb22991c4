//! The generator against nginx's `limit_req`, with nginx's own log as the truth.

use serde_json::Value;

use crate::daemon::{Daemon, free_port};
use crate::support::one_job;

const POLICY: &str = "[api.limits.ten]\nrate = \"10/s\"\nalgorithm = \"token-bucket\"\nburst = 6";

/// Runs a job against a fresh nginx, and gives the summary and the lines that nginx logged.
fn against_nginx(top: &str, job: &str, http: &str) -> (Value, Vec<String>) {
    let (home, port) = (one_job(&format!("{top}\n{POLICY}"), job), free_port());
    let temp_paths =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {kind};")).concat();
    let protocol = if http == "2" { "http2" } else { "" };
    let config = format!(
        "daemon off; master_process off; pid pid; events {{}}
         http {{ {temp_paths} log_format brief '$status $server_protocol'; access_log access.log brief; keepalive_requests 7;
           limit_req_zone $http_authorization zone=ten:1m rate=10r/s; limit_req_status 429;
           server {{ listen 127.0.0.1:{port} {protocol};
             location / {{ limit_req zone=ten burst=5 nodelay; try_files /none @ok; }}
             location @ok {{ return 200 '{{}}'; }} }} }}"
    );
    home.write("nginx.conf", config);
    let nginx = Daemon::start(&home.path(""), "nginx -p ./ -c nginx.conf -e error.log", Some(port));
    let summary = home.run(&format!("run scenario.toml --json --http {http} --target http://127.0.0.1:{port}")).json();
    nginx.stop();
    (summary, home.read("access.log").lines().map(str::to_owned).collect())
}

#[test]
fn counts_equal_nginxs_own_log_in_both_versions_of_http() {
    for (http, protocol) in [("1.1", "HTTP/1.1"), ("2", "HTTP/2.0")] {
        let (summary, log) =
            against_nginx("duration = \"3s\"", "rate = \"30/s\"\nmix = { op = 1 }\nclient = \"single-shot\"", http);
        let logged = |status| log.iter().filter(|line| **line == format!("{status} {protocol}")).count();
        assert_eq!((log.len(), &summary["attempts"]["sent"]), (90, &90.into()));
        assert_eq!(
            (&summary["calls"]["succeeded"], &summary["attempts"]["throttled"]),
            (&logged(200).into(), &logged(429).into())
        );
        assert!(logged(429) > 0 && summary["limits"]["ten"]["refused"].as_u64() > Some(0));
    }
}

#[test]
fn a_batch_paced_by_budget_is_never_refused() {
    let (summary, log) =
        against_nginx("", "pace = \"budget\"\nconcurrency = 8\nwork = [{ op = \"op\", calls = 30 }]", "1.1");
    assert_eq!((log, &summary["verdicts"]["budget"]["verdict"]), (vec!["200 HTTP/1.1".to_owned(); 30], &"pass".into()));
}

#[test]
fn no_call_is_lost_to_goaways_that_come_sooner_than_the_calls_in_flight() {
    let job = "client = \"single-shot\"\nconcurrency = 64\nwork = [{ op = \"op\", calls = 300 }]";
    let (summary, log) = against_nginx("", job, "2");
    assert_eq!((log.len(), &summary["attempts"]["errors"]), (300, &0.into()));
}

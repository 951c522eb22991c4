//! The manifest on a real API server and Job controller. With no kubelet, each pod runs as a local process.

use std::collections::HashMap;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::daemon::{Daemon, free_port};
use crate::support::{Home, Running, eventually};

const SCENARIO: &str = r#"duration = "2s"
[api]
preset = "partner"
operations."contacts.get" = { body = '{"id":"{{row.id}}"}', rows_file = "ids.csv" }
[keys.fleet]
count = 30
env = "FLEET_KEYS"
[jobs.load]
key = "fleet"
rate = "90/s"
arrivals = "poisson"
mix = { "contacts.get" = 1 }
"#;

struct Cluster<'a> {
    home: &'a Home,
    _daemons: Vec<Daemon>,
}

impl<'a> Cluster<'a> {
    fn start(home: &'a Home) -> Self {
        let [store, peer, api] = [(); 3].map(|()| free_port());
        home.write("tokens.csv", "admin-token,admin,1,system:masters\n");
        let accounts = rcgen::KeyPair::generate().unwrap();
        home.write("accounts.key", accounts.serialize_pem());
        home.write("accounts.pub", accounts.public_key_pem());
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{ "name": "test", "cluster": { "server": format!("https://127.0.0.1:{api}"), "certificate-authority": "certs/apiserver.crt" } }],
            "users": [{ "name": "admin", "user": { "token": "admin-token" } }],
            "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "admin" } }],
        });
        home.write("kubeconfig", config.to_string());
        let start = |command: String, port| Daemon::start(&home.path(""), &command, port);
        let (store_url, peer_url) = (format!("http://127.0.0.1:{store}"), format!("http://127.0.0.1:{peer}"));
        let etcd = format!(
            "etcd --data-dir etcd-data --listen-client-urls {store_url} --advertise-client-urls {store_url} --listen-peer-urls {peer_url} \
             --initial-advertise-peer-urls {peer_url} --initial-cluster default={peer_url}"
        );
        let server = format!(
            "kube-apiserver --etcd-servers {store_url} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port {api} \
             --endpoint-reconciler-type none --cert-dir certs --token-auth-file tokens.csv --disable-admission-plugins ServiceAccount \
             --service-account-key-file accounts.pub --service-account-signing-key-file accounts.key \
             --service-account-issuer https://issuer.example.test --service-cluster-ip-range 192.0.2.0/24"
        );
        let mut cluster = Self { home, _daemons: vec![start(etcd, Some(store)), start(server, Some(api))] };
        eventually(|| cluster.try_kubectl("get namespace default").is_ok());
        let controller = "kube-controller-manager --kubeconfig kubeconfig --controllers job-controller --leader-elect=false --secure-port 0";
        cluster._daemons.push(start(controller.to_owned(), None));
        cluster
    }

    fn try_kubectl(&self, args: &str) -> Result<String, String> {
        let mut command = Command::new("kubectl");
        command.args(["--kubeconfig", "kubeconfig", "--cache-dir", "cache"]).args(args.split_whitespace());
        let ended = Running::start(command.current_dir(self.home.path(""))).wait();
        if ended.code == Some(0) { Ok(ended.stdout) } else { Err(ended.stderr) }
    }

    fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.try_kubectl(&format!("get {what} -o json")).unwrap()).unwrap()
    }

    fn pods(&self) -> Vec<Value> {
        self.get("pods -l job-name=fleet")["items"].as_array().unwrap().clone()
    }

    /// The environment that a kubelet would give the pod.
    fn environment(&self, pod: &Value) -> HashMap<String, String> {
        let container = &pod["spec"]["containers"][0];
        let secret = self.get(&format!("secret {}", text(&container["envFrom"][0]["secretRef"]["name"])));
        let decoded = |value| String::from_utf8(BASE64_STANDARD.decode(text(value)).unwrap()).unwrap();
        let secrets = secret["data"].as_object().unwrap().iter().map(|(name, value)| (name.clone(), decoded(value)));
        let fields = container["env"].as_array().unwrap().iter().map(|variable| {
            let path: Vec<_> = text(&variable["valueFrom"]["fieldRef"]["fieldPath"]).split(['[', '\'']).collect();
            let table = path[0].trim_start_matches("metadata.");
            (text(&variable["name"]).to_owned(), text(&pod["metadata"][table][path[2]]).to_owned())
        });
        secrets.chain(fields).collect()
    }

    /// Runs the pod's own command, with its volumes as folders.
    fn run(&self, pod: &Value) -> Running {
        let (root, container) = (text(&pod["metadata"]["name"]), &pod["spec"]["containers"][0]);
        let config = self.get(&format!("configmap {}", text(&pod["spec"]["volumes"][0]["configMap"]["name"])));
        for (name, content) in config["data"].as_object().unwrap() {
            self.home
                .write(&format!("{root}{}/{name}", text(&container["volumeMounts"][0]["mountPath"])), text(content));
        }
        let environment = self.environment(pod);
        let args = container["args"].as_array().unwrap().iter().map(|arg| {
            let arg = environment
                .iter()
                .fold(text(arg).to_owned(), |arg, (name, value)| arg.replace(&format!("$({name})"), value));
            if arg.starts_with('/') { format!("{root}{arg}") } else { arg }
        });
        assert_eq!(container["command"], json!(["quotabench"]));
        Running::start(self.home.command(args).env_clear().envs(&environment))
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[test]
fn the_pods_of_the_job_add_up_to_the_whole_run_and_a_failed_one_is_not_retried() {
    let home = Home::with_scenario(SCENARIO);
    home.write("ids.csv", "id\n1\n2\n");
    let cluster = Cluster::start(&home);
    let (mock, url) = home.mock("partner");
    let manifest = home.run(&format!(
        "kubernetes scenario.toml --shards 3 --name fleet --image quotabench --start-in 8s --target {url}"
    ));
    home.write("job.yaml", manifest.exits(0).stdout);
    cluster.try_kubectl("create secret generic quotabench-keys --from-literal FLEET_KEYS=secret-{n}").unwrap();
    cluster.try_kubectl("create --validate=strict -f job.yaml").unwrap();
    eventually(|| cluster.pods().len() == 3);

    let pods = cluster.pods();
    let running: Vec<_> = pods.iter().map(|pod| cluster.run(pod)).collect();
    let logs: String = running.into_iter().map(Running::wait).flat_map(|ended| [ended.stderr, ended.stdout]).collect();
    assert!(!logs.contains("secret-"));
    let mut report = home.command(["report", "-", "--json"]);
    let merged = report.stdin(std::fs::File::open(home.write("logs.txt", logs)).unwrap()).output().unwrap();
    let merged: Value = serde_json::from_slice(&merged.stdout).unwrap();
    let (whole, served) = (home.run("run scenario.toml --json").json(), mock.stop(Signal::TERM).json());
    assert_eq!((&merged["complete"], &merged["calls"]["offered"]), (&json!(true), &whole["calls"]["offered"]));
    assert_eq!(
        merged["attempts"]["sent"].as_u64().map(|sent| sent + 3),
        served["attempts"]["sent"].as_u64(),
        "each shard also asks for the catalog"
    );
    assert_eq!(served["keys"].as_object().unwrap().len(), 30);

    for (pod, phase) in pods.iter().zip(["Failed", "Succeeded", "Succeeded"]) {
        let status = json!({ "status": { "phase": phase } });
        cluster
            .try_kubectl(&format!(
                "patch pod {} --subresource status --type merge -p {status}",
                text(&pod["metadata"]["name"])
            ))
            .unwrap();
    }
    eventually(|| cluster.get("job fleet")["status"]["conditions"].to_string().contains("FailedIndexes"));
    assert_eq!((cluster.pods().len(), &cluster.get("job fleet")["status"]["succeeded"]), (3, &json!(2)));
}

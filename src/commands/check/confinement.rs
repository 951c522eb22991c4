//! The clock and the fence of one check: what this machine allows, and what the user must hear of them.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;

use anyhow::Context;

use super::proxy::{self, Proxy};
use crate::commands::Invocation;
use crate::commands::upstream::Upstream;
use crate::model::check::{CheckOptions, ClockChoice};
use crate::model::failure::{Blame, Failure};
use crate::model::words::{listed, shell_word};
use crate::net::sandbox::{FenceRules, Sandbox, SandboxFindings, is_local, self_test};
use crate::net::target::Target;

const MOST_BLOCKED: usize = 100;
const MOST_LISTED: usize = 5;
const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";

pub struct Confinement {
    is_virtual: bool,
    fence: Option<FenceRules>,
    pass_hosts: Vec<String>,
    pub proxy: Option<Proxy>,
    pub invocation: Invocation,
    /// What was wanted and this machine does not allow.
    shortfall: Option<String>,
    blocked: RefCell<BTreeSet<String>>,
    hindrances: RefCell<BTreeSet<String>>,
}

impl Confinement {
    /// Tries what the machine allows, and tells the user before any program starts.
    pub async fn new(
        options: &CheckOptions,
        upstream: Option<&Upstream>,
        invocation: &Invocation,
    ) -> Result<Self, Failure> {
        let wants_virtual = options.clock != ClockChoice::Real;
        let no_clock = if wants_virtual { self_test(true).await.err() } else { None };
        if let (ClockChoice::Virtual, Some(why)) = (options.clock, &no_clock) {
            return Err(Failure::bad_input(format!(
                "this machine does not allow the virtual clock ({why}); pass --clock real"
            )));
        }
        let is_virtual = wants_virtual && no_clock.is_none();
        let no_fence = if options.fence && !is_virtual { self_test(false).await.err() } else { None };
        let fence = (options.fence && no_fence.is_none()).then(|| fence_rules(options, upstream));
        invocation.note(match (is_virtual, &no_clock) {
            (true, _) => "The clock is virtual: it skips the client's waits.".to_owned(),
            (false, None) => "The clock is real.".to_owned(),
            (false, Some(why)) => {
                format!("The clock is real, since this machine does not allow a virtual one ({why}).")
            }
        });
        let shortfall = no_fence.map(|why| {
            format!(
                "This machine allows no fence ({why}), so a client that ignores {} reaches the real API.",
                options.url_env
            )
        });
        shortfall.iter().for_each(|shortfall| invocation.note(shortfall));
        Ok(Self {
            is_virtual,
            fence,
            pass_hosts: options.pass_hosts.clone(),
            proxy: Proxy::new(options).context("cannot make a certificate for --host").or_blocked()?,
            invocation: invocation.clone(),
            shortfall,
            blocked: RefCell::default(),
            hindrances: RefCell::default(),
        })
    }

    pub const fn is_virtual(&self) -> bool {
        self.is_virtual
    }

    /// The host and port of each connection that was stopped.
    pub fn blocked(&self) -> Vec<String> {
        self.blocked.borrow().iter().cloned().collect()
    }

    /// For the summary.
    pub fn warnings(&self) -> Vec<String> {
        let hindrances = self.hindrances.borrow();
        let hindrances = hindrances.iter().take(MOST_LISTED).map(|why| format!("In this check, {why}."));
        let distrust = self.proxy.as_ref().and_then(Proxy::warning);
        self.blocked_advice().into_iter().chain(distrust).chain(self.shortfall.clone()).chain(hindrances).collect()
    }

    /// What was stopped, and the flags that would let it through.
    pub fn blocked_advice(&self) -> Option<String> {
        let blocked = self.blocked();
        let hosts: BTreeSet<&str> = blocked.iter().filter_map(|place| Some(place.rsplit_once(':')?.0)).collect();
        let flag = hosts.into_iter().map(shell_word).collect::<Vec<_>>().join(",");
        (!blocked.is_empty()).then(|| {
            format!(
                "The client was kept from connecting to {}. If it needs that, as it may a database, add --pass-host {flag}. \
                 Name a host of the API itself with --host instead.",
                listed(&blocked, MOST_LISTED)
            )
        })
    }

    pub(super) fn sandbox(&self, is_virtual: bool) -> io::Result<Sandbox> {
        Sandbox::new(is_virtual, self.fence.clone())
    }

    /// What a client needs in order to reach the mock at `url`.
    pub(super) fn environment(&self, url: &str) -> Vec<(String, OsString)> {
        let mut environment = proxy::environment(self.proxy.as_ref(), url, &self.pass_hosts);
        if let Some(proxy) = &self.proxy {
            let mut java = std::env::var_os(JAVA_OPTIONS).unwrap_or_default();
            java.push(format!(" -Djavax.net.ssl.trustStore=\"{}\"", proxy.java_store().display()));
            environment.push((JAVA_OPTIONS.to_owned(), java));
        }
        environment
    }

    pub(super) fn note_blocked(&self, place: String) {
        let mut blocked = self.blocked.borrow_mut();
        if blocked.len() < MOST_BLOCKED {
            blocked.insert(place);
        }
    }

    pub(super) fn note(&self, findings: &SandboxFindings) {
        findings.blocked.iter().for_each(|place| self.note_blocked(place.clone()));
        self.hindrances.borrow_mut().extend(findings.hindrances.iter().cloned());
    }
}

/// The upstream is reached only through the mock, which asks for consent and keeps the record.
fn fence_rules(options: &CheckOptions, upstream: Option<&Upstream>) -> FenceRules {
    let names =
        ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"].into_iter().flat_map(|name| [name.to_owned(), name.to_lowercase()]);
    let proxies = names.filter_map(|name| {
        format!("http://{}", std::env::var(name).ok()?.rsplit("://").next()?).parse::<Target>().ok()
    });
    let loopback_port = |server: Target| {
        let (host, port) = server.address();
        (host == "localhost" || host.parse().is_ok_and(is_local)).then_some(port)
    };
    FenceRules {
        api_hosts: options.hosts.clone(),
        passed: options.pass_hosts.clone(),
        closed_ports: proxies.chain(upstream.map(Upstream::target).cloned()).filter_map(loopback_port).collect(),
    }
}

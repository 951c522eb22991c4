//! What every pipeline is given besides its own options.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio_rustls::TlsAcceptor;

use crate::formats::report::write_file;
use crate::model::failure::{Blame, Failure};
use crate::model::words::{count, counted, share};
use crate::net::metrics::Live;
use crate::net::signals::Interrupt;
use crate::net::tls::{Authority, ServerTls};

/// Something for the user to read while a command works.
pub enum Notice {
    Line(String),
    /// It replaces the last one, and only a terminal shows it.
    Progress(String),
}

#[derive(Clone)]
pub struct Invocation {
    /// Empty, and this command's alone.
    pub folder: PathBuf,
    pub interrupt: Interrupt,
    pub tell: Arc<dyn Fn(Notice) + Send + Sync>,
}

impl Invocation {
    pub fn note(&self, text: impl Into<String>) {
        (self.tell)(Notice::Line(text.into()));
    }

    pub fn progress(&self, text: String) {
        (self.tell)(Notice::Progress(text));
    }

    pub fn serve_metrics(&self, live: &Live, address: Option<SocketAddr>) -> Result<(), Failure> {
        if let Some(address) = address {
            self.note(format!("Metrics: http://{}/metrics", live.serve(address).context("--metrics").or_bad_input()?));
        }
        Ok(())
    }

    /// A throwaway authority's certificate is left in the results, for clients to trust.
    pub fn acceptor(&self, tls: &ServerTls) -> Result<Option<TlsAcceptor>, Failure> {
        match tls {
            ServerTls::Off => Ok(None),
            ServerTls::Given(acceptor) => Ok(Some(acceptor.clone())),
            ServerTls::Throwaway => {
                let (authority, path) = (Authority::new(&[]).or_blocked()?, self.folder.join("ca.pem"));
                write_file(&path, authority.pem).or_blocked()?;
                self.note(format!("Clients must trust {}", path.display()));
                Ok(Some(authority.acceptor))
            }
        }
    }

    /// Keeps the progress line up to date until it is dropped.
    pub async fn show_traffic(&self, live: &Live) -> Infallible {
        loop {
            let total = live.total();
            self.progress(format!(
                "{}   {} succeeded   {} refused ({})   {}",
                counted(total.attempts.sent, "attempt"),
                count(total.calls.succeeded),
                count(total.attempts.throttled),
                share(total.attempts.throttled, total.attempts.sent.max(1)),
                counted(total.attempts.errors, "error"),
            ));
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }
}

//! The flags that several commands share for reaching a server, or for being one.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Context;

use crate::commands::upstream::UpstreamOptions;
use crate::model::failure::{Blame, Failure};
use crate::model::policy::Kind;
use crate::net::client::{ConnectOptions, HttpVersion};
use crate::net::consent::Consent;
use crate::net::target::Target;
use crate::net::tls::{Certificates, ServerTls, acceptor_from_files};

/// A URL is parsed here, since clap would repeat a faulty one, secrets and all.
pub fn target(url: &str) -> Result<Target, Failure> {
    url.parse::<Target>().or_bad_input()
}

/// A port alone is on loopback.
pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.trim_start_matches("localhost").trim_start_matches(':');
    text.parse()
        .or_else(|_| format!("127.0.0.1:{port}").parse())
        .map_err(|_| "give an address and a port, as in 127.0.0.1:8080")
}

#[derive(clap::Args, Debug)]
pub struct ConnectArgs {
    /// The version of HTTP to speak to the server
    #[arg(long, value_name = "VERSION", value_enum, default_value_t)]
    http: HttpVersion,
    /// Trust the authorities or the server's own certificate in this PEM file, in place of the system's
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
}

impl ConnectArgs {
    pub fn options(&self) -> Result<ConnectOptions, Failure> {
        let ca = self.ca.as_deref().map(Certificates::read).transpose().context("--ca").or_bad_input()?;
        Ok(ConnectOptions { version: self.http, ca })
    }
}

#[derive(clap::Args, Debug)]
pub struct AllowArgs {
    /// The kinds of change that the server may be sent: write, delete. PUT and PATCH are writes, and DELETE deletes
    #[arg(long, value_name = "KINDS", value_delimiter = ',', value_parser = kind)]
    allow: Vec<Kind>,
}

fn kind(text: &str) -> Result<Kind, &'static str> {
    Kind::named(text.trim_end_matches(['s', 'S'])).ok_or("the kinds to allow are write and delete")
}

impl AllowArgs {
    pub fn consent(&self) -> Consent {
        Consent(self.allow.clone())
    }
}

#[derive(clap::Args, Debug)]
#[command(
    next_help_heading = "Upstream",
    mut_arg("allow", |flag| flag.requires("upstream")),
    mut_arg("ca", |flag| flag.requires("upstream"))
)]
pub struct UpstreamArgs {
    /// Pass admitted requests on to your own stub or sandbox, in place of canned answers
    #[arg(long, value_name = "URL")]
    upstream: Option<String>,
    #[command(flatten)]
    allow: AllowArgs,
    #[command(flatten)]
    connect: ConnectArgs,
}

impl UpstreamArgs {
    pub fn options(&self) -> Result<Option<UpstreamOptions>, Failure> {
        let Some(url) = &self.upstream else { return Ok(None) };
        Ok(Some(UpstreamOptions {
            target: target(url)?,
            connect: self.connect.options()?,
            consent: self.allow.consent(),
        }))
    }
}

#[derive(clap::Args, Debug)]
pub struct TlsArgs {
    /// Also take HTTPS, with a certificate from a throwaway authority that is written to ca.pem
    #[arg(long)]
    tls: bool,
    /// Also take HTTPS, with the certificate chain in this PEM file
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The private key of --tls-cert
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl TlsArgs {
    pub fn choice(self) -> Result<ServerTls, Failure> {
        Ok(match self.tls_cert.zip(self.tls_key) {
            Some((certificate, key)) => ServerTls::Given(acceptor_from_files(&certificate, &key).or_bad_input()?),
            None if self.tls => ServerTls::Throwaway,
            None => ServerTls::Off,
        })
    }
}

#[derive(clap::Args, Debug)]
pub struct MetricsArgs {
    /// Serve Prometheus metrics at this address while working, as in 127.0.0.1:9464
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub metrics: Option<SocketAddr>,
}

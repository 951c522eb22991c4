//! The tokens that a real upstream hands to the program, which may print them.

use bytes::Bytes;
use foldhash::HashSet;
use http::Response;
use http::header::SET_COOKIE;

use crate::model::hash::hash;
use crate::model::payload::{Payload, decoded, text_of};
use crate::model::policy::Login;
use crate::model::redact::{Redactor, looks_like_token, names_secret, secret_fields, without_scheme};

/// A longer answer is a list, and past this many secrets only those of a declared login are added.
const LONGEST_ANSWER: usize = 64 << 10;
const MOST_SECRETS: usize = 20_000;

#[derive(Default)]
pub struct IssuedSecrets {
    pub mask: Redactor,
    known: HashSet<u64>,
}

impl IssuedSecrets {
    /// Takes a declared login's token, and from any answer its cookies and what is named as a secret.
    pub fn observe(&mut self, answer: &Response<Bytes>, login: Option<&Login>) {
        let (headers, body) = (answer.headers(), answer.body());
        if let Some(token) = login.and_then(|login| login.token.read(headers, &Payload::of_answer(headers, body))) {
            self.add(&text_of(&token));
        }
        if body.len() > LONGEST_ANSWER || (login.is_none() && self.known.len() >= MOST_SECRETS) {
            return;
        }
        for (name, value) in headers.iter().filter(|(name, _)| names_secret(name.as_str())) {
            let value = value.to_str().unwrap_or_default();
            let cookie = || Some(value.split(';').next()?.split_once('=')?.1);
            let value = if name == SET_COOKIE { cookie().unwrap_or_default() } else { value };
            if looks_like_token(value) {
                self.add(value);
            }
        }
        for value in secret_fields(&String::from_utf8_lossy(&decoded(headers, body))) {
            self.add(&serde_json::from_str::<String>(&format!("\"{value}\"")).unwrap_or_else(|_| value.to_owned()));
        }
    }

    fn add(&mut self, secret: &str) {
        let secret = without_scheme(secret);
        if secret.len() >= 4 && self.known.insert(hash(secret)) {
            self.mask.add(secret);
        }
    }
}

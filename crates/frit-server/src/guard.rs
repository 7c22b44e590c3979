//! Who is answered.
//!
//! Any page that the user opens can send requests to a local port. The browser then names the page's site in `Origin`,
//! or, if the site has pointed its own name at this machine, in `Host`.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use frit::{Error, ErrorKind, Result};
use subtle::ConstantTimeEq;

use crate::failure::{Failure, Outcome};
use crate::{App, ServerOptions};

const ANY: &str = "*";

pub struct Guard {
    origins: Vec<String>,
    hosts: Vec<String>,
    is_local: bool,
}

impl Guard {
    pub fn new(options: &ServerOptions, address: IpAddr) -> Result<Self> {
        let is_sendable = |key: &String| !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic());
        if !options.api_key.iter().all(is_sendable) {
            return Err(Error::new(ErrorKind::Input, "the API key must be ASCII without spaces, and not empty"));
        }
        let read = |list: &[String], read: fn(&str) -> Option<String>, form| -> Result<_> {
            let wrong = |item| Error::new(ErrorKind::Input, format!("'{item}' is not {form}"));
            list.iter()
                .map(|item| if item == ANY { Ok(item.clone()) } else { read(item).ok_or_else(|| wrong(item)) })
                .collect()
        };
        Ok(Self {
            origins: read(&options.origins, origin, "an origin such as https://example.com")?,
            hosts: read(&options.hosts, host_name, "a host name such as example.com")?,
            is_local: address.is_loopback(),
        })
    }

    fn knows_host(&self, host: &str) -> bool {
        host_name(host).is_some_and(|name| {
            // No site can make an address its own name, and the machine's addresses are known only to its network.
            let is_own = |address: IpAddr| address.is_loopback() || !self.is_local;
            name == "localhost" || name.trim_matches(['[', ']']).parse().is_ok_and(is_own) || lists(&self.hosts, &name)
        })
    }

    /// Gives the origin of a request from another site that is allowed.
    fn check(&self, headers: &HeaderMap) -> Outcome<Option<HeaderValue>> {
        let text = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase());
        let refuse = |what, value: &str| {
            let message = format!("the {what} '{value}' is not allowed; --allow-{what} allows it");
            Err(Failure::new(StatusCode::FORBIDDEN, message))
        };
        match (text(header::HOST), text(header::ORIGIN)) {
            (Some(host), _) if !self.knows_host(&host) => refuse("host", &host),
            (_, None) => Ok(None),
            (_, Some(origin)) if lists(&self.origins, &origin) => Ok(headers.get(header::ORIGIN).cloned()),
            (Some(host), Some(origin)) if origin.split_once("://").is_some_and(|(_, site)| site == host) => Ok(None),
            (_, Some(origin)) => refuse("origin", &origin),
        }
    }
}

fn lists(allowed: &[String], item: &str) -> bool {
    allowed.iter().any(|allowed| allowed == ANY || allowed == item)
}

fn host_name(host: &str) -> Option<String> {
    Some(host.parse::<Authority>().ok().filter(|_| !host.contains('@'))?.host().to_lowercase())
}

/// A site's address as a browser spells it.
fn origin(site: &str) -> Option<String> {
    let site = site.to_lowercase().parse::<Uri>().ok().filter(|site| site.path() == "/")?;
    let (scheme, authority) = (site.scheme_str()?, site.authority()?);
    let is_usual_port = matches!((scheme, authority.port_u16()), ("http", Some(80)) | ("https", Some(443)));
    Some(format!("{scheme}://{}", if is_usual_port { authority.host() } else { authority.as_str() }))
}

pub async fn refuse_other_sites(State(app): State<Arc<App>>, request: Request, next: Next) -> Outcome<Response> {
    let allowed = app.guard.check(request.headers())?;
    let mut response = if allowed.is_some() && request.method() == Method::OPTIONS {
        let asked = request.headers().get(header::ACCESS_CONTROL_REQUEST_HEADERS);
        let terms = [(header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST"), (header::ACCESS_CONTROL_MAX_AGE, "600")];
        (StatusCode::NO_CONTENT, terms, asked.map(|names| [(header::ACCESS_CONTROL_ALLOW_HEADERS, names)]), ())
            .into_response()
    } else {
        next.run(request).await
    };
    let headers = response.headers_mut();
    headers.insert(header::VARY, HeaderValue::from_static("origin"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if let Some(origin) = allowed {
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("retry-after"));
    }
    Ok(response)
}

pub async fn require_key(State(app): State<Arc<App>>, request: Request, next: Next) -> Outcome<Response> {
    let given = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |(_, key)| key.trim());
    if app.options.api_key.as_ref().is_some_and(|key| key.as_bytes().ct_ne(given.as_bytes()).into()) {
        let message = "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'";
        return Err(Failure::new(StatusCode::UNAUTHORIZED, message).code("invalid_api_key"));
    }
    Ok(next.run(request).await)
}

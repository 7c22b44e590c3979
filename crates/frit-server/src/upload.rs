//! Requests that bring a file.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::{FromRequest, Request};
use axum::http::{StatusCode, header};
use futures_util::stream;
use serde_json::{Map, Value};

use crate::App;
use crate::body::{Share, bad_body};
use crate::failure::{Failure, Outcome, blocking, require};
use crate::fields::{Fields, missing};

const MAX_PARTS: usize = 64;
/// The most bytes in a part of a form that is not its file.
const MAX_PART: u64 = 65_536;

/// A multipart form with a `file`. Its other fields are strings, or lists of them if their names end in `[]`.
pub struct Upload {
    pub file: Vec<u8>,
    pub fields: Fields,
}

impl FromRequest<Arc<App>> for Upload {
    type Rejection = Failure;

    async fn from_request(request: Request, app: &Arc<App>) -> Outcome<Self> {
        let kind = request.headers().get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        let Some(boundary) = kind.and_then(|kind| multer::parse_boundary(kind).ok()) else {
            let advice = "send Content-Type: multipart/form-data, with its boundary";
            return Err(Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, advice));
        };
        let (body, share) = app.uploads.read_within(app.options.client_timeout, request.into_body()).await?;
        let sizes = multer::SizeLimit::new().per_field(MAX_PART).for_field("file", u64::MAX);
        let limits = multer::Constraints::new().size_limit(sizes);
        let form = multer::Multipart::with_constraints(stream::iter([Ok::<_, Infallible>(body)]), boundary, limits);
        blocking(move || tokio::runtime::Handle::current().block_on(Self::parse(form, share))).await
    }
}

impl Upload {
    async fn parse(mut form: multer::Multipart<'_>, share: Share) -> Outcome<Self> {
        let malformed = |cause| bad_body("is not a valid form", cause);
        let (mut file, mut fields) = (None, Map::new());
        while let Some(part) = form.next_field().await.map_err(malformed)? {
            let name = part.name().unwrap_or_default().to_owned();
            require(part.index() < MAX_PARTS, &name, format_args!("a form may have {MAX_PARTS} parts"))?;
            let bytes = part.bytes().await.map_err(malformed)?;
            let text = || str::from_utf8(&bytes).map_err(|cause| Failure::param(&name, cause));
            let is_new = match name.strip_suffix("[]") {
                Some(name) => {
                    let (list, item) = (fields.entry(name).or_insert(Value::Array(Vec::new())), text()?);
                    list.as_array_mut().map(|list| list.push(item.into())).is_some()
                }
                None if name == "file" => file.replace(bytes.into()).is_none(),
                // An empty field is a form's way to say null.
                None => bytes.is_empty() || fields.insert(name.clone(), text()?.into()).is_none(),
            };
            require(is_new, &name, "it is given twice")?;
        }
        Ok(Self { file: file.ok_or_else(|| missing("file"))?, fields: Fields::new(fields, share) })
    }
}

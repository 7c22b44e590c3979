//! The routes of encoders: embeddings as OpenAI gives them, and reranking as Cohere and Jina do.

use std::num::NonZeroUsize;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use frit::{Cut, EmbedOptions, Model, RerankOptions};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::App;
use crate::body::Share;
use crate::failure::{Failure, Outcome, blocking, require};
use crate::fields::Fields;
use crate::generate::CancelOnDrop;
use crate::models::Served;

const MAX_TEXTS: usize = 2048;
/// Enough short texts to fill a batch.
const GROUP: usize = 64;

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    Float,
    Base64,
}

/// Token ids are left out on purpose: the clients that send them take them from OpenAI's tokenizer.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings, and no token ids")]
enum Input {
    One(String),
    Many(Vec<String>),
}

#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = r#"expected strings, or objects with a "text""#)]
enum Document {
    Text(String),
    Object { text: String },
}

impl AsRef<str> for Document {
    fn as_ref(&self) -> &str {
        let (Self::Text(text) | Self::Object { text }) = self;
        text
    }
}

/// The texts of a request.
struct Texts<T> {
    param: &'static str,
    texts: Vec<T>,
    truncates: bool,
}

impl<T: Send + 'static> Texts<T> {
    fn new(param: &'static str, texts: Vec<T>, fields: &mut Fields) -> Outcome<Self> {
        let count = texts.len();
        require(
            (1..=MAX_TEXTS).contains(&count),
            param,
            format_args!("{count} texts are not between 1 and {MAX_TEXTS}"),
        )?;
        Ok(Self { param, texts, truncates: fields.flag("truncate")? })
    }

    /// Gives each text's result, and the usage. It reads a group at a time, and stops if the client has left.
    async fn read<R: Send + 'static>(
        self,
        served: Arc<Served>,
        share: Share,
        read: impl Fn(&Model, &[T]) -> frit::Result<(Vec<R>, Vec<Cut>, usize)> + Send + 'static,
    ) -> Outcome<(Vec<R>, Value)> {
        let (place, (client, _is_here)) = (served.admit(1)?, oneshot::channel::<()>());
        blocking(move || {
            let (_held, mut all, mut total) = ((place, share), Vec::new(), 0);
            for group in self.texts.chunks(GROUP).take_while(|_| !client.is_closed()) {
                let (results, cuts, tokens) = read(&served.model, group)?;
                if let Some(Cut { at, tokens, kept, .. }) = cuts.first().filter(|_| !self.truncates) {
                    let index = all.len() + at;
                    let problem = format!("the text at index {index} makes {tokens} tokens, but the model reads {kept}; 'truncate' cuts it");
                    return Err(Failure::param(self.param, problem).code("context_length_exceeded"));
                }
                all.extend(results);
                total += tokens;
            }
            Ok((all, json!({"prompt_tokens": total, "total_tokens": total})))
        })
        .await
    }
}

pub async fn embed(State(app): State<Arc<App>>, mut fields: Fields) -> Outcome<Response> {
    let served = app.models.choose(&mut fields, "embed")?;
    let texts = match fields.need("input")? {
        Input::One(text) => vec![text],
        Input::Many(texts) => texts,
    };
    let texts = Texts::new("input", texts, &mut fields)?;
    let encoding = fields.take("encoding_format")?.unwrap_or(Encoding::Float);
    let dimensions = fields.take::<NonZeroUsize>("dimensions")?.map(usize::from);
    let mut options = EmbedOptions::default();
    let _guard = CancelOnDrop(vec![options.cancel.clone()]);
    options.prompt_name = fields.take("prompt_name")?;
    let share = fields.finish()?;

    let read =
        move |model: &Model, group: &[String]| model.embed(group, &options).map(|it| (it.vectors, it.cut, it.tokens));
    let (vectors, usage) = texts.read(served.clone(), share, read).await?;
    blocking(move || {
        let mut data = Vec::new();
        for (index, mut vector) in vectors.into_iter().enumerate() {
            dimensions.map_or(Ok(()), |dimensions| shorten(&mut vector, dimensions))?;
            let embedding = match encoding {
                Encoding::Float => json!(vector),
                Encoding::Base64 => {
                    json!(BASE64_STANDARD.encode(Vec::from_iter(vector.into_iter().flat_map(f32::to_le_bytes))))
                }
            };
            data.push(json!({"object": "embedding", "index": index, "embedding": embedding}));
        }
        let mut reply = json!({"object": "list", "model": served.name, "usage": usage});
        reply["data"] = data.into();
        Ok(Json(reply).into_response())
    })
    .await
}

/// Keeps the first values and the norm, so that a unit vector stays one.
fn shorten(vector: &mut Vec<f32>, dimensions: usize) -> Outcome<()> {
    require(dimensions <= vector.len(), "dimensions", format_args!("the model's vectors have only {}", vector.len()))?;
    let norm = |values: &[f32]| values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
    let scale = norm(vector) / norm(&vector[..dimensions]).max(1e-30);
    vector.truncate(dimensions);
    vector.iter_mut().for_each(|value| *value = (f64::from(*value) * scale) as f32);
    Ok(())
}

pub async fn rerank(State(app): State<Arc<App>>, mut fields: Fields) -> Outcome<Json<Value>> {
    let served = app.models.choose(&mut fields, "rerank")?;
    let (query, documents): (String, Vec<Document>) = (fields.need("query")?, fields.need("documents")?);
    let returned = fields.flag("return_documents")?.then(|| documents.clone());
    let documents = Texts::new("documents", documents, &mut fields)?;
    let top = fields.take::<NonZeroUsize>("top_n")?.map_or(usize::MAX, usize::from);
    let share = fields.finish()?;

    let options = RerankOptions::default();
    let _guard = CancelOnDrop(vec![options.cancel.clone()]);
    let read = move |model: &Model, group: &[Document]| {
        model.rerank(&query, group, &options).map(|it| (it.scores, it.cut, it.tokens))
    };
    let (scores, usage) = documents.read(served.clone(), share, read).await?;
    let mut ranking = Vec::from_iter(scores.into_iter().enumerate());
    ranking.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    let results = ranking.into_iter().take(top).map(|(index, score)| {
        let mut result = json!({"index": index, "relevance_score": score});
        if let Some(documents) = &returned {
            result["document"] = json!({"text": documents[index].as_ref()});
        }
        result
    });
    Ok(Json(json!({"model": served.name, "results": Value::from_iter(results), "usage": usage})))
}

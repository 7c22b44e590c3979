use crate::api::Api;
use crate::code::Code;

pub fn print(_api: &Api) -> Vec<Code> {
    Vec::new()
}

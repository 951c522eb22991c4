//! The mock API with no sockets: a request and the time go in, and an answer and its record come out.

mod api;
mod callers;
mod content;
mod rehearsal;
mod replays;
mod replies;
mod supplied;
mod unmatched;

pub use api::{Api, Forced, Handled, Incoming, LIMIT_HEADER, OPERATION_HEADER, origin};
pub use callers::Callers;
pub use content::RequestContent;
pub use rehearsal::{Rehearsal, Rehearsed};
pub use unmatched::Unmatched;

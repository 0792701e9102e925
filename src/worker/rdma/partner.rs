//! Connects with a worker on another node, in three messages that the supervisors and the leader pass on.
//!
//! The sender names its ends. The other connects to them and names its own. It then only keeps its memory open, until
//! the sender says that it is done.

use std::rc::Rc;

use itertools::Itertools;

use super::connection::{Details, End};
use super::flow::Link;
use super::memory::Memory;
use super::{Memories, Step, Work, during};
use crate::model::{Api, Call, Phase, RdmaStep, VendorError};
use crate::sys::verbs::Remote;
use crate::worker::channel::Channel;
use crate::worker::protocol::{Event, Order};

/// One for each rail.
type Ends = Vec<Step<(End, Rc<Memory>)>>;
type Offer = Step<(Details, Remote)>;

/// Each rail may wait for an address and then for an answer, however short `--startup` is.
const PREDICTED_S_FOR_A_RAIL: f64 = 4.0;

/// Sends the offers for these ends, unless there are none yet, and gives the other node's, one for each of `rails`.
fn exchange(ends: Option<&Ends>, rails: usize, channel: &Channel) -> Vec<Offer> {
    if let Some(ends) = ends {
        let offer = |(end, memory): &(End, Rc<Memory>)| (end.details.clone(), memory.region.remote());
        let offers: Vec<Offer> = ends.iter().map(|it| it.as_ref().map(offer).map_err(Clone::clone)).collect();
        channel.send(&Event::UniqueId(serde_json::to_vec(&offers).expect("offers are plain data")));
    }
    let (name, predicted_s) = ("the wait for the other node".into(), Some(PREDICTED_S_FOR_A_RAIL * rails as f64));
    channel.send(&Event::Call(Call { name, phase: Phase::Startup, predicted_s, ..Call::default() }));
    let message = loop {
        if let Order::UniqueId(message) = channel.receive() {
            break message;
        }
    };
    let missing = |_| {
        let (call, message) = ("the other node".into(), "it named no address".into());
        Err(during(RdmaStep::Open)(VendorError { api: Api::Verbs, call, message, ..VendorError::default() }))
    };
    serde_json::from_slice::<Vec<Offer>>(&message).unwrap_or_default().into_iter().pad_using(rails, missing).collect()
}

fn join(ends: Ends, offers: Vec<Offer>, work: Work) -> impl Iterator<Item = Step<(End, Rc<Memory>, Remote)>> {
    ends.into_iter().zip(offers).map(move |(own, offer)| {
        let ((mut end, memory), (details, remote)) = (own?, offer?);
        end.connect(&details, work).map(|()| (end, memory, remote))
    })
}

/// The sender's side. A rail that failed on the other node fails here with that node's error.
pub fn connect(ends: Ends, work: Work) -> Vec<Step<(Link, Memories)>> {
    let offers = exchange(Some(&ends), ends.len(), work.channel);
    let ready = |(near, own, remote)| (Link { near, _far: None }, Memories { own, far: None, remote });
    join(ends, offers, work).map_ok(ready).collect()
}

pub fn dismiss(channel: &Channel) {
    channel.send(&Event::UniqueId(Vec::new()));
}

/// The whole of the other side.
pub fn receive(ends: Ends, work: Work) {
    let offers = exchange(None, ends.len(), work.channel);
    let connected: Ends = join(ends, offers, work).map_ok(|(end, memory, _)| (end, memory)).collect();
    exchange(Some(&connected), connected.len(), work.channel);
}

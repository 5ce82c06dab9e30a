//! pytest, through a plugin that the agent carries and slips into whichever pytest the command starts.
//!
//! Each pytest process connects to its launch's socket, xdist's workers included. A [`conversation`]
//! translates for one process, and [`protocol`] has the messages. The plugin is in `agent/python/`.

pub(crate) mod advice;
mod command;
mod conversation;
mod greeting;
mod naming;
mod outcome;
mod plugin;
mod protocol;
mod strays;
mod supervise;

pub(super) use command::may_be_whole;
pub(super) use plugin::Pytest;
pub(super) use supervise::launch;

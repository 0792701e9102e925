mod lanes;
mod launchers;
mod page;
mod plan;
mod simulated;
mod world;

mod lanes;
mod launchers;
mod plan;
mod simulated;
mod world;

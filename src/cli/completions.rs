use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, Exit, output};

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fabcheck completions bash > ~/.local/share/bash-completion/completions/fabcheck")]
pub struct Args {
    shell: Shell,
}

pub fn run(args: Args) -> Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut without_hidden(Cli::command()), "fabcheck", &mut script);
    output::print(&String::from_utf8(script)?).map(|()| Exit::Fine)
}

/// The generators offer hidden commands too, and clap has no way to take one out.
fn without_hidden(cli: clap::Command) -> clap::Command {
    let shown = cli.get_subcommands().filter(|command| !command.is_hide_set());
    clap::Command::new("fabcheck").version(env!("CARGO_PKG_VERSION")).args(cli.get_arguments()).subcommands(shown)
}

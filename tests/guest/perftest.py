"""Shell commands that run perftest inside the guest."""

PORT = 18515


def both_ends(tool: str, client: str, server: str, options: str) -> str:
    """Runs a server and then its client on the IPv4 GIDs of two devices. The output and the exit code are the client's."""
    common = f"{tool} --gid-index 1 --port {PORT} --CPU-freq {options}"
    return f"""
        {common} -d {server} >/dev/null &
        until grep -q ':{PORT:04X} .* 0A ' /proc/net/tcp /proc/net/tcp6; do kill -0 $! || exit 1; sleep 0.05; done
        {common} -d {client} 127.0.0.1
    """

"""Ray's command line, restricted to loopback. Takes the same arguments as `ray`."""

import os

from ray._private import node, services
from ray.scripts import scripts

if __name__ == "__main__":
    # Even with the dashboard and usage statistics disabled, this process would contact cloud
    # metadata addresses and Ray's usage server. Actors do not need it.
    node.Node.start_api_server = lambda *_, **__: None
    # Ray otherwise finds the node's address from the route to a public DNS server.
    services.node_ip_address_from_perspective = lambda *_, **__: "127.0.0.1"
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # the same, for child processes
    scripts.main()

# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  kubeconfig:
    description:
      - The path of a kubeconfig file, several paths (as a list or separated by C(:)), or a kubeconfig as a dict.
      - Files are merged in the same way as by kubectl. They may be YAML or JSON, in UTF-8 or UTF-16.
      - Defaults to E(K8S_AUTH_KUBECONFIG), then E(KUBECONFIG), then C(~/.kube/config), then the pod's ServiceAccount.
    type: raw
  context:
    description: The kubeconfig context to use. Defaults to E(K8S_AUTH_CONTEXT), then the current context.
    type: str
  host:
    description:
      - The API server's URL. Defaults to E(K8S_AUTH_HOST).
      - If this is set without O(kubeconfig) or O(context), no kubeconfig is read, so set the credentials too.
    type: str
  api_key:
    description: A bearer token. Defaults to E(K8S_AUTH_API_KEY).
    type: str
  username:
    description: The user for basic authentication. Defaults to E(K8S_AUTH_USERNAME).
    type: str
  password:
    description: The password for basic authentication. Defaults to E(K8S_AUTH_PASSWORD).
    type: str
  validate_certs:
    description:
      - Whether to verify the server's certificate.
      - Defaults to E(K8S_AUTH_VERIFY_SSL), then the kubeconfig, then V(true).
    type: bool
    aliases: [verify_ssl]
  ca_cert:
    description: The path of the CA certificate that verifies the API server. Defaults to E(K8S_AUTH_SSL_CA_CERT).
    type: path
    aliases: [ssl_ca_cert]
  client_cert:
    description: The path of a client certificate. Defaults to E(K8S_AUTH_CERT_FILE).
    type: path
    aliases: [cert_file]
  client_key:
    description: The path of the client certificate's private key. Defaults to E(K8S_AUTH_KEY_FILE).
    type: path
    aliases: [key_file]
  proxy:
    description: The URL of an HTTP proxy. Defaults to E(K8S_AUTH_PROXY), then the kubeconfig, then E(HTTPS_PROXY).
    type: str
  no_proxy:
    description:
      - A comma-separated list of hosts, domains and networks to connect to without the proxy.
      - Defaults to E(K8S_AUTH_NO_PROXY), then E(NO_PROXY).
    type: str
  proxy_headers:
    description: Headers for the proxy. Each defaults to E(K8S_AUTH_PROXY_HEADERS_) followed by its name in capitals.
    type: dict
    suboptions:
      proxy_basic_auth:
        description: C(user:password) for the C(Proxy-Authorization) header.
        type: str
      basic_auth:
        description: C(user:password) for the C(Authorization) header.
        type: str
      user_agent:
        description: The C(User-Agent) header.
        type: str
  persist_config:
    description:
      - Whether to save refreshed OIDC tokens to the kubeconfig.
      - Defaults to E(K8S_AUTH_PERSIST_CONFIG), then V(false).
    type: bool
  impersonate_user:
    description: The user to impersonate. Defaults to E(K8S_AUTH_IMPERSONATE_USER), then the kubeconfig.
    type: str
  impersonate_groups:
    description: The groups to impersonate. Defaults to E(K8S_AUTH_IMPERSONATE_GROUPS), then the kubeconfig.
    type: list
    elements: str
attributes:
  action_group:
    description: Use C(group/graceful.k8s.k8s) in C(module_defaults) to set defaults for this module.
    support: full
    membership: [graceful.k8s.k8s]
  check_mode:
    description: Can run in check mode, where it writes nothing to the cluster.
    support: full
  diff_mode:
    description: Returns what has changed, or would change, in diff mode.
    support: none
requirements:
  - kubernetes >= 31.0.0, < 38
  - PyYAML with libyaml, which its wheels include
  - The other packages in the collection's C(requirements.txt)
notes:
  - Connection options are named as in C(kubernetes.core).
  - When the task sets O(kubeconfig) or O(context), the server and credentials in C(K8S_AUTH_*) variables are ignored.
"""

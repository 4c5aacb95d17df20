"""Reads and merges kubeconfig files as kubectl does, and loads their credentials with the kubernetes package."""

from __future__ import annotations

import logging
import os
from copy import deepcopy
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from .._errors import MaintenanceError
from .._objects import Obj, get_nested

DEFAULT_PATH = "~/.kube/config"
REMOTE_KUBECONFIG_HINT = "For a kubeconfig on another host, the role has node_maintenance_kubeconfig_host."


def load_kubeconfig(options: Obj, configuration: Any, temp_directory: Path) -> tuple[str, Obj]:
    """Load the selected context into `configuration`, and return the context's name and its user entry."""
    import yaml
    from kubernetes.config import ConfigException
    from kubernetes.config.kube_config import ConfigNode, KubeConfigLoader

    source = options.get("kubeconfig") or os.environ.get("KUBECONFIG") or DEFAULT_PATH
    source_description = "the kubeconfig given as a dict"
    log_handler = BufferingHandler(capacity=100)  # A failed exec plugin is only logged, never raised.
    logging.getLogger().addHandler(log_handler)
    try:
        persister = None
        if isinstance(source, dict):
            config = ConfigNode("kubeconfig", source)
        else:
            paths = os.pathsep.join(source) if isinstance(source, list) else str(source).strip()
            if "\n" in paths or paths.startswith("{"):
                raise MaintenanceError(
                    "kubeconfig is set to a file's content. Set it to a path, or to a dict (use from_yaml)."
                )
            source_description = f"the kubeconfig {paths}"
            files = _KubeconfigFiles(paths)
            if not files.contents:
                raise MaintenanceError(
                    f"Cannot use {source_description}: no such file, or the file is empty. {REMOTE_KUBECONFIG_HINT}"
                )
            config, persister = files.merge_files(), files.save_changes if options.get("persist_config") else None
        loader = KubeConfigLoader(
            config,
            options.get("context") or None,
            config_base_path=None,
            config_persister=persister,
            temp_file_path=str(temp_directory),
        )
        loader.load_and_set(configuration)
        context = loader.current_context["context"]
        # Older releases of the package ignore proxy-url.
        configuration.proxy = _find_entry(config, "cluster", context["cluster"]).get("proxy-url")
        user = _find_entry(config, "user", context.get("user"))
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError):
        # These errors quote the file, credentials included.
        raise MaintenanceError(f"Cannot use {source_description}: it is not a valid kubeconfig.") from None
    except (ConfigException, OSError) as error:
        raise MaintenanceError(f"Cannot use {source_description}: {str(error).partition('{')[0]}") from None
    finally:
        logging.getLogger().removeHandler(log_handler)
    if "exec" in user and not (configuration.auth_settings() or configuration.cert_file):
        cause = "; ".join(record.getMessage() for record in log_handler.buffer if record.levelno >= logging.ERROR)
        raise MaintenanceError(
            f"The exec plugin {get_nested(user, 'exec', 'command')} "
            f"of {source_description} returned no credential: {cause}"
        )
    return str(loader.current_context["name"]), user


def _find_entry(config: Any, kind: str, name: str | None) -> Obj:
    """Return the cluster or user entry called `name`, or {} if there is none: a context's user is optional."""
    entry = name and config.safe_get(f"{kind}s") and config[f"{kind}s"].get_with_name(name, safe=True)
    return dict(entry[kind].value) if entry else {}


class _KubeconfigFiles:
    """The existing, non-empty files of a search path such as KUBECONFIG.

    The kubernetes package's KubeConfigMerger rejects files that kubectl accepts, and uses the last current-context
    instead of the first.
    """

    def __init__(self, paths: str) -> None:
        files = (Path(path).expanduser() for path in paths.split(os.pathsep))
        self.contents = {file: content for file in files if file.is_file() and (content := _parse_file(file))}
        self._saved_contents = deepcopy(self.contents)

    def merge_files(self) -> Any:
        """Merge the files. The first entry with a name wins, and its relative paths resolve against its own file."""
        from kubernetes.config.kube_config import ConfigNode

        current_context = next(
            filter(None, (content.get("current-context") for content in self.contents.values())), None
        )
        config = {"current-context": current_context}
        for section in ("clusters", "contexts", "users"):
            by_name: Obj = {}
            for file, content in self.contents.items():
                for entry in content.get(section) or ():
                    by_name.setdefault(entry["name"], ConfigNode(f"{file}/{section}", entry, str(file)))
            config[section] = list(by_name.values())
        return ConfigNode("kubeconfig", config)

    def save_changes(self) -> None:
        """Write back each file in which the kubernetes package has refreshed a token."""
        import yaml

        for file, content in self.contents.items():
            if content != self._saved_contents[file]:
                file.write_text(yaml.safe_dump(content))
        self._saved_contents = deepcopy(self.contents)


def _parse_file(file: Path) -> Any:
    """Return the first YAML document of `file`. libyaml accepts the same tabs and encodings as kubectl's parser."""
    import yaml
    from yaml.cyaml import CSafeLoader

    return next(yaml.load_all(file.read_bytes(), CSafeLoader), None)

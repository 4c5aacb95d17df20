# Prints one line: "answer:" followed by yes, no, or the reason why the check failed.
export LC_ALL=C PATH="$PATH:/usr/sbin:/sbin"

answer() { echo "answer: $*"; exit 0; }

# Debian writes /run/reboot-required only if unattended-upgrades is installed.
has_new_kernel() {
  running=$(uname -r)
  # Ignore kernels installed before the last boot: the boot loader would skip them again.
  booted=$(sed -n 's/^btime //p' /proc/stat)
  for kernel in /boot/vmlinuz-*; do
    [ -e "$kernel" ] || continue
    highest=$(printf '%s\n' "/boot/vmlinuz-$running" "$kernel" | sort -V | tail -n 1)
    # The running kernel's own file counts: an update that keeps the ABI keeps the name.
    [ "$kernel" = "$highest" ] && [ "$(stat -c %Z "$kernel")" -gt "$booted" ] && return 0
  done
  return 1
}

# These commands exit with 1 both for "reboot required" and for an error, so parse their output.
ask_red_hat() {
  said=$("$@" 2>&1) && answer no
  case "$said" in *"eboot is required"*) answer yes ;; esac
  answer "$* failed: $(echo "${said:-it printed nothing}" | tail -n 1)"
}

if [ -e /run/reboot-required ] || [ -e /run/reboot-needed ]; then
  answer yes
elif command -v zypper >/dev/null; then
  said=$(zypper --non-interactive needs-rebooting 2>&1)
  case $? in
    0) answer no ;;
    102) answer yes ;;
    *) answer "zypper needs-rebooting failed: $(echo "$said" | tail -n 1)" ;;
  esac
elif command -v needs-restarting >/dev/null; then
  ask_red_hat needs-restarting -r
elif command -v dnf >/dev/null && [ ! -e /etc/debian_version ]; then
  ask_red_hat dnf needs-restarting -r
elif [ -e /etc/debian_version ]; then
  has_new_kernel && answer yes
  answer no
fi
answer "the operating system is not Debian, Red Hat or SUSE"

// What the gallery and the slides both need to show a widget to a room.

/** Narrow a widget until it is no taller than its parent. Its text follows its width, so its height does too. */
function shrinkToFit(host) {
  const room = host.parentElement.clientHeight, least = 670; // below this its columns would stack
  for (let tries = 0; tries < 4 && host.offsetHeight > room; tries++) {
    host.style.width = `${Math.max(least, Math.floor((host.offsetWidth * room) / host.offsetHeight) - 2)}px`;
  }
}

/** The arrows belong to a slider that has the focus, and to a picture that uses them once it is clicked. */
function isWidgets({ key, target, shiftKey }, shell, pictureClicked) {
  if (target.matches("input[type=text]")) return !key.startsWith("Page"); // all but a clicker's keys are text
  if (!key.startsWith("Arrow")) return false;
  return shiftKey || target.matches("select, input[type=range]") || (pictureClicked && shell?.view.keys?.()[key]);
}

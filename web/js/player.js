// Plays a file as it is if this browser can, and otherwise a short copy that the server makes.
import { ask, box, element, viewUrl } from "./dom.js";

const NAME = /^(?:(?<subfolder>.*)\/)?(?<filename>.*?)(?: \[(?<type>input|output|temp)\])?$/s;

export function player(file, { start = 0, duration = 0, fps = 25 }) {
  const { subfolder = "", filename, type = "input" } = file.match(NAME).groups;
  const video = element("video", {
    controls: true,
    loop: true,
    playsInline: true,
    preload: "auto",
  });
  const caption = box("caption");

  async function playCopy() {
    video.onloadedmetadata = null;
    video.onerror = () => (caption.textContent = "This browser cannot play the preview.");
    video.removeAttribute("src");
    video.load();
    caption.textContent = "Making a preview…";
    try {
      const copy = await ask(`preview?${new URLSearchParams({ file, start, fps })}`);
      video.src = viewUrl(copy);
      caption.textContent = `A preview copy of up to ${copy.seconds} s`;
    } catch (error) {
      caption.textContent = error.message;
    }
  }

  video.onerror = playCopy;
  video.onloadedmetadata = () => video.videoWidth || playCopy(); // it can play only the audio
  const range = `#t=${start}${duration ? `,${start + duration}` : ""}`;
  video.src = `${viewUrl({ filename, subfolder, type })}&at=${Date.now()}${range}`;
  return box("player", video, caption);
}

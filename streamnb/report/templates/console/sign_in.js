// Trade the token for a session's cookie, which no script can read, and load the page that was asked for.
$("me").value = preference("name") ?? "";
$("sign-in").addEventListener("submit", async (event) => {
  event.preventDefault();
  preference("name", $("me").value.trim());
  try {
    await call("/v1/session", { token: $("token").value.trim() });
    location.reload();
  } catch (error) {
    setText($("refusal"), error.status === 401 ? "That is not the token." : sentence(error.message));
    $("token").select();
  }
});

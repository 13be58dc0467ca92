"""A real Chromium and a real Firefox, with pages in them that may log no error."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

import microgrid as mg

DESKTOP = 1280, 720


def program(*names):
    """The first of these on PATH. An environment variable in capitals, as CHROMIUM, comes first."""
    found = filter(None, map(shutil.which, [os.environ.get(names[0].upper(), ""), *names]))
    return next(found, None) or pytest.fail(f"These tests need {names[0]} on PATH.")


@pytest.fixture(scope="session", params=["chromium", "firefox"])
def driver(request):
    # Both programs are named, so that Selenium downloads neither.
    if request.param == "chromium":
        options, start = webdriver.ChromeOptions(), webdriver.Chrome
        service = webdriver.ChromeService(program("chromedriver"))
        options.binary_location = program("chromium")
        for feature in ("background-networking", "component-update", "sync", "quic"):
            options.add_argument(f"--disable-{feature}")  # the tests need no network
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            options.add_argument("--no-sandbox")  # which it cannot have as root, in a container
    else:
        options, start = webdriver.FirefoxOptions(), webdriver.Firefox
        service = webdriver.FirefoxService(program("geckodriver"))
        options.binary_location = program("firefox", "firefox-esr")
    options.add_argument("--headless")
    options.enable_bidi = True
    with start(options=options, service=service) as driver:
        driver.errors = []
        driver.script.add_javascript_error_handler(lambda error: driver.errors.append(error.text))
        yield driver


class Window:
    """What a person does in a browser, and what they see there."""

    def __init__(self, driver):
        self.driver, self.run = driver, driver.execute_script

    def open(self, address, size=DESKTOP):
        self.driver.get("about:blank")  # which also leaves any frame
        viewport = dict(zip(("width", "height"), size, strict=True))
        context = self.driver.current_window_handle
        self.driver.browsing_context.set_viewport(context=context, viewport=viewport)
        self.driver.get(address)
        return self

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def each(self, selector, expression="part.textContent"):
        found = "[...document.querySelectorAll(arguments[0])]"
        return self.run(f"return {found}.map((part) => {expression})", selector)

    def press(self, key, times=1):
        webdriver.ActionChains(self.driver, duration=0).send_keys(key * times).perform()

    def click(self, label):
        self.driver.find_element(By.XPATH, f"//button[contains(., '{label}')]").click()

    def field(self, label):
        return self.driver.find_element(By.XPATH, f"//label[. = '{label}']/input")

    def type(self, label, text):
        """Type over what a field holds, and leave the cursor there."""
        field = self.field(label)
        self.run("arguments[0].focus(); arguments[0].select()", field)
        self.press(Keys.BACKSPACE + str(text))

    def until(self, condition):
        return WebDriverWait(self.driver, 15, 0.05).until(lambda _: condition())

    def is_inside(self, selector, frame):
        """Whether there are such parts, and all lie within `frame`, give or take a pixel."""
        (outer,) = self.each(frame, "part.getBoundingClientRect().toJSON()")
        parts = self.each(selector, "part.getBoundingClientRect().toJSON()")
        return bool(parts) and all(
            part[low] >= outer[low] - 1 and part[high] <= outer[high] + 1
            for part in parts
            for low, high in (("left", "right"), ("top", "bottom"))
        )


@pytest.fixture
def window(driver):
    driver.errors.clear()
    yield Window(driver)
    assert driver.errors == []


@pytest.fixture
def visit(window, tmp_path):
    """Draw a node's page and open the file."""

    def visit(node, size=DESKTOP, **options):
        mg.draw(node, tmp_path / "lesson.html", **options)
        return window.open((tmp_path / "lesson.html").as_uri(), size)

    return visit
